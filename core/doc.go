// Package core lets a program use GPU memory across CUDA, HIP, Vulkan and
// libamdf without loading a driver. Each backend runs in a plugin process;
// memory crosses between them as file descriptors, which the [Runtime] keeps,
// so the bytes outlive a driver's crash.
//
// [Open] a runtime, get a [Device], allocate a [Buffer], and enqueue work on a
// [Stream]. Each argument says whether it is read or written, and from that the
// runtime orders work across streams, devices and the host.
//
// A stream launches a [Kernel], which may be one of many in a [Module], calls an
// [Operation] of a library, and copies bytes, whole or as a [Region] of rows. An
// [Image] is a buffer with a layout of pixels, and a [Semaphore] orders work with
// other programs. A [Retrier] repeats work after a fault, and a domain keeps the
// fault from other work: see [Runtime.Device].
//
// Everything but a Retrier is safe for concurrent use. Close is idempotent, and
// closing the runtime closes all that came from it. Errors wrap the Err values of
// this package. Interfaces are sealed and structs may gain fields, so fill them by name.
package core
