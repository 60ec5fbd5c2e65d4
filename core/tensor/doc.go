// Package tensor moves tensors between files and buffers.
//
// [Open] reads the headers of an NPY, NPZ, safetensors, GGUF or PyTorch file, or
// of a model's folder; [OpenFS] and [OpenReader] do so for what is not on a disk.
// [File.Load] then puts tensors on a device, where they are always little-endian
// and in C order. [Save] writes buffers to a file.
//
// Host memory stays bounded whatever a file's size. An error that a file's
// content causes wraps [ErrFormat].
package tensor
