package backend

import (
	"fmt"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

var imageFormats = map[driver.ImageFormat]uint32{
	driver.R8: vk.FormatR8Unorm, driver.RG8: vk.FormatR8g8Unorm, driver.RGBA8: vk.FormatR8g8b8a8Unorm,
	driver.BGRA8: vk.FormatB8g8r8a8Unorm, driver.RGBA8SRGB: vk.FormatR8g8b8a8Srgb,
	driver.R8UI: vk.FormatR8Uint, driver.RGBA8UI: vk.FormatR8g8b8a8Uint, driver.R32UI: vk.FormatR32Uint,
	driver.R16F: vk.FormatR16Sfloat, driver.RG16F: vk.FormatR16g16Sfloat, driver.RGBA16F: vk.FormatR16g16b16a16Sfloat,
	driver.R32F: vk.FormatR32Sfloat, driver.RG32F: vk.FormatR32g32Sfloat, driver.RGBA32F: vk.FormatR32g32b32a32Sfloat,
}

// imageUses pairs the features of a format with the usage that each allows. The
// plugin needs only the first two. The rest are for a renderer that binds the same
// image, as a driver may lay one out differently for each usage.
var imageUses = []struct{ feature, usage uint32 }{
	{vk.FormatFeatureStorageImageBit, vk.ImageUsageStorageBit},
	{vk.FormatFeatureSampledImageBit, vk.ImageUsageSampledBit},
	{vk.FormatFeatureTransferSrcBit, vk.ImageUsageTransferSrcBit},
	{vk.FormatFeatureTransferDstBit, vk.ImageUsageTransferDstBit},
	{vk.FormatFeatureColorAttachmentBit, vk.ImageUsageColorAttachmentBit},
}

var wholeImage = vk.ImageSubresourceRange{AspectMask: vk.ImageAspectColorBit, LevelCount: 1, LayerCount: 1}

// image is a VkImage in linear tiling over some bytes of a memory. It is always in
// the general layout, in which its pixels and those bytes are the same thing.
type image struct {
	bytes  span
	handle vk.Image
	view   vk.ImageView
}

// usualHandleType is that of the device's own allocations, or 0.
func (d *device) usualHandleType() uint32 {
	for _, kind := range d.handleKinds(vk.ExternalMemoryFeatureExportableBit) {
		return handleTypes[kind]
	}
	return 0
}

func (d *device) ImageLayout(shape driver.ImageShape) (driver.ImageLayout, error) {
	l := driver.ImageLayout{ImageShape: shape, VulkanFormat: imageFormats[shape.Format]}
	var format vk.FormatProperties
	d.vk.GetPhysicalDeviceFormatProperties(d.physical, l.VulkanFormat, &format)
	handleType := d.usualHandleType()
	var refusal error
	for _, use := range imageUses {
		if format.LinearTilingFeatures&use.feature == 0 {
			continue
		}
		wider := l
		wider.VulkanUsage |= use.usage
		if err := d.checkImage(&wider, handleType); err == nil {
			l = wider
		} else {
			refusal = err
		}
	}
	l.Storage, l.Sampled = l.VulkanUsage&vk.ImageUsageStorageBit != 0, l.VulkanUsage&vk.ImageUsageSampledBit != 0
	l.Filtered = l.Sampled && format.LinearTilingFeatures&vk.FormatFeatureSampledImageFilterLinearBit != 0
	switch {
	case l.Storage || l.Sampled:
	case refusal != nil:
		return l, refusal
	default:
		return l, fmt.Errorf("%w: %s can neither store nor sample %s in linear tiling; its features there are %#x",
			driver.ErrUnsupported, d.info.Name, shape.Format, format.LinearTilingFeatures)
	}
	trial, _, err := d.createImage(&l, handleType)
	d.vk.DestroyImage(d.handle, trial)
	return l, err
}

// checkImage asks whether the driver has such an image, for memory of a handle type.
func (d *device) checkImage(l *driver.ImageLayout, handleType uint32) error {
	var (
		out      vk.ImageFormatProperties2
		external vk.ExternalImageFormatProperties
	)
	info := &vk.PhysicalDeviceImageFormatInfo2{Format: l.VulkanFormat, Type: vk.ImageType2d, Tiling: vk.ImageTilingLinear, Usage: l.VulkanUsage}
	extendIf(handleType != 0, info, &vk.PhysicalDeviceExternalImageFormatInfo{HandleType: handleType})
	extendIf(handleType != 0, &out, &external)
	r := d.vk.GetPhysicalDeviceImageFormatProperties2(d.physical, info, &out)
	most, features := out.ImageFormatProperties.MaxExtent, external.ExternalMemoryProperties.ExternalMemoryFeatures
	switch {
	case r != vk.Success && r != vk.ErrorFormatNotSupported:
		return check("vkGetPhysicalDeviceImageFormatProperties2", r)
	case r != vk.Success, handleType != 0 && features&(vk.ExternalMemoryFeatureExportableBit|vk.ExternalMemoryFeatureImportableBit) == 0:
		return fmt.Errorf("%w: %s has no linear image of %s with the usage %#x in memory of the handle type %#x",
			driver.ErrUnsupported, d.info.Name, l.Format, l.VulkanUsage, handleType)
	case features&vk.ExternalMemoryFeatureDedicatedOnlyBit != 0:
		return d.wantsDedicated(l)
	case l.Width > most.Width || l.Height > most.Height:
		return fmt.Errorf("%w: a linear image of %s on %s has at most %d×%d pixels", driver.ErrUnsupported, l.Format, d.info.Name, most.Width, most.Height)
	}
	return nil
}

func (d *device) wantsDedicated(l *driver.ImageLayout) error {
	return fmt.Errorf("%w: %s wants a dedicated allocation for a shared image of %s, which no buffer could use", driver.ErrUnsupported, d.info.Name, l.Format)
}

// createImage makes an image with no memory, and sets the pitch, size and alignment
// of its layout. It returns the memory types that it allows. After an error too, the caller destroys it.
func (d *device) createImage(l *driver.ImageLayout, handleType uint32) (handle vk.Image, types uint32, err error) {
	info := &vk.ImageCreateInfo{
		ImageType: vk.ImageType2d, Format: l.VulkanFormat, Extent: vk.Extent3D{Width: l.Width, Height: l.Height, Depth: 1},
		MipLevels: 1, ArrayLayers: 1, Samples: vk.SampleCount1Bit, Tiling: vk.ImageTilingLinear, Usage: l.VulkanUsage,
	}
	extendIf(handleType != 0, info, &vk.ExternalMemoryImageCreateInfo{HandleTypes: handleType})
	if err := check("vkCreateImage", d.vk.CreateImage(d.handle, info, &handle)); err != nil {
		return 0, 0, err
	}
	var (
		all       vk.MemoryRequirements2
		dedicated vk.MemoryDedicatedRequirements
		rows      vk.SubresourceLayout
	)
	vk.Extend(&all, &dedicated)
	d.vk.GetImageMemoryRequirements2(d.handle, &vk.ImageMemoryRequirementsInfo2{Image: handle}, &all)
	d.vk.GetImageSubresourceLayout(d.handle, handle, &vk.ImageSubresource{AspectMask: vk.ImageAspectColorBit}, &rows)
	l.Pitch, l.Size, l.Alignment = int64(rows.RowPitch), int64(all.MemoryRequirements.Size), int64(all.MemoryRequirements.Alignment)
	switch {
	case dedicated.RequiresDedicatedAllocation != 0:
		err = d.wantsDedicated(l)
	case rows.Offset != 0:
		err = fmt.Errorf("%w: %s puts an image's first pixel at byte %d of it", driver.ErrUnsupported, d.info.Name, rows.Offset)
	}
	return handle, all.MemoryRequirements.MemoryTypeBits, err
}

func (d *device) NewImage(r driver.Range, layout driver.ImageLayout) (driver.Memory, error) {
	if err := d.validation.err(); err != nil {
		return nil, err
	}
	m := &image{bytes: toSpan(r, false)}
	if err := m.bind(&layout); err != nil {
		_ = m.Free() // It cannot fail.
		return nil, err
	}
	return m, nil
}

func (m *image) bind(layout *driver.ImageLayout) (err error) {
	memory, d, own := m.bytes.memory, m.bytes.memory.d, *layout
	if err := memory.checkHoldsImages(); err != nil {
		return err
	}
	if err := d.checkImage(layout, memory.handleType); err != nil {
		return err
	}
	var types uint32
	m.handle, types, err = d.createImage(&own, memory.handleType)
	switch {
	case err != nil:
		return err
	case own.Pitch != layout.Pitch || own.Size > layout.Size:
		return fmt.Errorf("%w: in memory of the handle type %#x the image has a pitch of %d and %d bytes, not %d and %d",
			driver.ErrUnsupported, memory.handleType, own.Pitch, own.Size, layout.Pitch, layout.Size)
	case types>>memory.typeIndex&1 == 0:
		return fmt.Errorf("%w: a linear image cannot lie in memory of type %d, only in the types %#x", driver.ErrUnsupported, memory.typeIndex, types)
	case m.bytes.start%uint64(own.Alignment) != 0:
		return fmt.Errorf("%w: the image starts at byte %d of an allocation, but needs a multiple of %d", driver.ErrInvalid, m.bytes.start, own.Alignment)
	}
	if err := check("vkBindImageMemory", d.vk.BindImageMemory(d.handle, m.handle, memory.allocation, m.bytes.start)); err != nil {
		return err
	}
	var view vk.ImageView
	info := &vk.ImageViewCreateInfo{Image: m.handle, ViewType: vk.ImageViewType2d, Format: layout.VulkanFormat, SubresourceRange: wholeImage}
	if err := check("vkCreateImageView", d.vk.CreateImageView(d.handle, info, &view)); err != nil {
		return err
	}
	m.view = view
	return nil
}

func (*image) Info() driver.MemoryInfo { return driver.MemoryInfo{} }

func (m *image) Free() error {
	d := m.bytes.memory.d
	d.vk.DestroyImageView(d.handle, m.view)
	d.vk.DestroyImage(d.handle, m.handle)
	return nil
}

// imageSpan returns what a binding gets for an argument that is an image or a sampler.
func (d *device) imageSpan(a *driver.Arg) span {
	s := span{memory: &d.nothing}
	if m, ok := a.Range.Memory.(*image); ok {
		s = m.bytes
		s.image, s.write = m, a.Access&driver.Write != 0
	}
	s.sampler = driver.Sampler(a.Bits)
	return s
}

// noteImage adds an image to those that a command buffer takes from outside and gives back.
// Buffers, other queues and other programs all count as outside: each may have used its bytes.
func (e *encoder) noteImage(m *image) {
	if _, seen := e.seenImages[m]; !seen {
		e.seenImages[m] = struct{}{}
		e.images = append(e.images, vk.ImageMemoryBarrier{
			OldLayout: vk.ImageLayoutGeneral, NewLayout: vk.ImageLayoutGeneral, Image: m.handle, SubresourceRange: wholeImage,
			SrcQueueFamilyIndex: e.family.index, DstQueueFamilyIndex: m.bytes.memory.outsiders(),
		})
	}
}

// passImages hands the images to whichever side does not have them: first to this queue, and then back.
func (e *encoder) passImages(before, after scope) {
	if len(e.images) == 0 {
		return
	}
	for i := range e.images {
		b := &e.images[i]
		b.SrcQueueFamilyIndex, b.DstQueueFamilyIndex, b.SrcAccessMask, b.DstAccessMask = b.DstQueueFamilyIndex, b.SrcQueueFamilyIndex, before.writes, after.access
	}
	e.vk.CmdPipelineBarrier(e.cb, before.stages, after.stages, 0, nil, nil, e.images)
}
