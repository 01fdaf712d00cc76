// The epilogue of a packed threshold: compares a finished tile, and writes its flags as bits.
//
// The resize has the very passes and tiles of a threshold that is not packed, so the flags are the
// same. A tile may therefore end within a byte. Two threads then share that byte, and each changes
// only its own bits, atomically.
#pragma once

#include "cpu/engine/stage.h"
#include "cpu/engine/target.h"

namespace tilefold::cpu::decision {

EpilogueMaker packing_epilogue(Target target, const Work& work);

}  // namespace tilefold::cpu::decision
