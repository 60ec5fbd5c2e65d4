package wire

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gpuhost/gpuhost/internal/testing/frozen"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func TestVersion1IsKept(t *testing.T) {
	var r frozen.Record
	r.Add("handshake", Handshake, PluginName, ChannelFD, DebugEnv, LogEnv)
	r.Add("polling", PollEnv)
	r.Add("start without a folder", ControlEnv, ControlFD)
	r.Add("limits", MaxMessage, MaxBlob, MaxDevices, MaxObjects, driver.MaxArgs, driver.MaxStamps)
	r.Add("strings", driver.DeviceMemory, driver.MappedMemory, driver.OpaqueFD, driver.DMABuf, driver.HostPages, driver.CPU, driver.GPU, driver.NPU)
	r.Add("parameter kinds", driver.ParamAny, driver.ParamBuffer, driver.ParamPointer, driver.ParamInteger, driver.ParamFloat)
	r.Add("more parameter kinds", driver.ParamBFloat)
	r.Add("parameter kinds of images", driver.ParamStorageImage, driver.ParamSampledImage, driver.ParamSampler)
	r.Add("samplers", driver.EdgeClamp, driver.EdgeRepeat, driver.EdgeMirror, driver.EdgeZero, driver.FilterLinear)
	r.Add("limit on rows", driver.MaxRows)
	r.Add("limit on bytes", driver.MaxArgBytes)
	r.Add("codes", CodeOK, CodeOther, CodeUpstream)
	for _, c := range classes {
		r.Add("code", c.code, c.class)
	}
	for _, c := range samples {
		r.Add("op", c.Op, c.Op.TakesPoint(), fmt.Sprintf("%x", c.Append(nil)))
	}
	methods := pb.File_plugin_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		m := methods.Get(i)
		r.Add("rpc", m.FullName(), m.Input().Name(), m.Output().Name())
	}
	addMessages(&r, pb.File_plugin_proto.Messages())
	r.Check(t, "testdata/v1.txt")
}

func addMessages(r *frozen.Record, messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		fields := messages.Get(i).Fields()
		for j := range fields.Len() {
			f := fields.Get(j)
			kind := f.Kind().String()
			if f.Message() != nil {
				kind = string(f.Message().Name())
			}
			r.Add("field", f.FullName(), f.Number(), f.Cardinality(), kind)
		}
		addMessages(r, messages.Get(i).Messages())
	}
}
