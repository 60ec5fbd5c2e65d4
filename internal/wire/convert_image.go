package wire

import (
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// LayoutToPB converts an image's layout. The zero layout is nil.
func LayoutToPB(l driver.ImageLayout) *pb.ImageLayout {
	if l == (driver.ImageLayout{}) {
		return nil
	}
	return &pb.ImageLayout{
		Format: CleanText(string(l.Format)), Width: l.Width, Height: l.Height, Pitch: l.Pitch, Size: l.Size, Alignment: l.Alignment,
		Storage: l.Storage, Sampled: l.Sampled, Filtered: l.Filtered, VulkanFormat: l.VulkanFormat, VulkanUsage: l.VulkanUsage,
	}
}

// LayoutFromPB undoes LayoutToPB.
func LayoutFromPB(l *pb.ImageLayout) driver.ImageLayout {
	return driver.ImageLayout{
		ImageShape: driver.ImageShape{Format: driver.ImageFormat(CleanText(l.GetFormat())), Width: l.GetWidth(), Height: l.GetHeight()},
		Pitch:      l.GetPitch(), Size: l.GetSize(), Alignment: l.GetAlignment(),
		Storage: l.GetStorage(), Sampled: l.GetSampled(), Filtered: l.GetFiltered(),
		VulkanFormat: l.GetVulkanFormat(), VulkanUsage: l.GetVulkanUsage(),
	}
}
