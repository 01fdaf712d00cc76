// The stages that take a tile of an image from its source to its result.
//
//   call                               chain
//   resize_image                       width, height
//   ... of a tall image, by Pillow 13  height, width
//   preprocess, or with alpha          width, height, write
//   preprocess with patches            width, height, patches
//   nearest                            nearest
//
// Links hold 8-bit pixels, which is where Pillow and PyTorch round too. The first stage reads the
// source itself and the last writes the result, since crops and Pillow's own memory are not dense.
// Tiles count rows and columns from the first kept position.
#pragma once

#include "cpu/engine/driver.h"
#include "cpu/kernels/image/primitives.h"

namespace tilefold::cpu::image {

// What all the stages of one run share.
struct Job {
  const ImageResize& resize;
  const ImageTables& tables;
  const Primitives& primitives;
  DType dtype;  // The result's.
  // Of the first image. The result is only the kept part, and so is the source on an axis that
  // needs no pass. With patches, the result is their whole matrix, as one channel.
  Patch source;
  Patch result;
  int64_t source_image_stride;
  int64_t result_image_stride;
  // Each row of a link has one channel after another, so a tile's columns are its last axis.
  bool is_planar;
};

// Where a tile has its columns, and its channels.
constexpr TileAxis column_axis(bool is_planar) { return is_planar ? kChannels : kWidth; }
constexpr TileAxis channel_axis(bool is_planar) { return is_planar ? kWidth : kChannels; }

// A stage copies at most about this much of the source at a time, if it cannot read it in place.
inline constexpr int64_t kStagedBytes = int64_t{256} << 10;

void walk_through_stages(const Job& job, const SweepPart& part);

// Writes bytes, or normalizes them.
void write_pixels(const Job& job, const Patch& from, const Levels& bias, const Patch& to);

}  // namespace tilefold::cpu::image
