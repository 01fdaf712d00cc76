// The types of CUDA's driver that tilefold names. runtime.cc has the functions that it looks up.
#pragma once

enum CUresult { CUDA_SUCCESS = 0 };
using CUdevice = int;
using CUcontext = struct CUctx_st*;
