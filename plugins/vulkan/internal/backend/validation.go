package backend

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
)

const validationLayer = "VK_LAYER_KHRONOS_validation"

// ignoredMessages has a part of each message that is not taken for an error.
var ignoredMessages = []string{
	// A layer that is older than the driver does not know all of its features.
	"unknown VkStructureType",

	// The host signals only shared timelines, of whose other holders the layer knows nothing. It takes
	// a value that was read for a pending signal, and a release has to overtake those that are pending.
	"VUID-VkSemaphoreSignalInfo-value-03258",
	"VUID-VkSemaphoreSignalInfo-value-03259",

	// That is an image in a buffer's dedicated allocation. See compressesShared.
	"VUID-vkBindImageMemory-memory-10926",
}

// validation collects the errors of the Khronos layer. The first one fails
// every later allocation, import, command and Close. It does not fail Submit or
// Completed: that would end the process, and its successor would know nothing.
// A nil validation is switched off.
type validation struct {
	vk        *vk.Commands
	first     atomic.Pointer[error]
	callback  uintptr
	messenger vk.DebugUtilsMessengerEXT
}

// newValidation asks for the layer in an instance's description.
func newValidation(log hclog.Logger, info *vk.InstanceCreateInfo) *validation {
	v := new(validation)
	v.callback = vk.MessengerCallback(func(message string) {
		if slices.ContainsFunc(ignoredMessages, func(part string) bool { return strings.Contains(message, part) }) {
			return
		}
		err := fmt.Errorf("the Vulkan validation layer reports: %s", message)
		if v.first.CompareAndSwap(nil, &err) {
			log.Error(err.Error())
		}
	})
	info.PpEnabledLayerNames, info.EnabledLayerCount = vk.CStrings([]string{validationLayer})
	info.PpEnabledExtensionNames, info.EnabledExtensionCount = vk.CStrings([]string{
		vk.EXTDebugUtilsExtensionName, vk.EXTValidationFeaturesExtensionName,
	})
	synchronization := uint32(vk.ValidationFeatureEnableSynchronizationValidationEXT)
	vk.Extend(info,
		&vk.ValidationFeaturesEXT{EnabledValidationFeatureCount: 1, PEnabledValidationFeatures: &synchronization},
		v.messengerInfo()) // this one serves while the instance is created and destroyed
	return v
}

func (v *validation) messengerInfo() *vk.DebugUtilsMessengerCreateInfoEXT {
	return &vk.DebugUtilsMessengerCreateInfoEXT{
		MessageSeverity: vk.DebugUtilsMessageSeverityErrorBitEXT,
		MessageType:     vk.DebugUtilsMessageTypeValidationBitEXT,
		PfnUserCallback: v.callback,
	}
}

func (v *validation) listen(commands *vk.Commands, instance vk.Instance) error {
	if v == nil {
		return nil
	}
	v.vk = commands
	return check("vkCreateDebugUtilsMessengerEXT", v.vk.CreateDebugUtilsMessengerEXT(instance, v.messengerInfo(), &v.messenger))
}

func (v *validation) stop(instance vk.Instance) {
	if v != nil {
		v.vk.DestroyDebugUtilsMessengerEXT(instance, v.messenger)
	}
}

func (v *validation) err() error {
	if v == nil {
		return nil
	}
	if err := v.first.Load(); err != nil {
		return *err
	}
	return nil
}
