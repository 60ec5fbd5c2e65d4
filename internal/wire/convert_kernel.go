package wire

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// text is a name, a path or a file's contents.
type text interface{ string | []byte }

func convertAll[To, From text](in []From) []To {
	var out []To
	for _, item := range in {
		out = append(out, To(item))
	}
	return out
}

// namedToPB sorts by name, so that equal sources have equal encodings.
func namedToPB[Value text](in map[string]Value) []*pb.Source_Named {
	var out []*pb.Source_Named
	for _, name := range slices.Sorted(maps.Keys(in)) {
		out = append(out, &pb.Source_Named{Name: []byte(name), Value: []byte(in[name])})
	}
	return out
}

func namedFromPB[Value text](in []*pb.Source_Named) map[string]Value {
	out := map[string]Value{}
	for _, item := range in {
		out[string(item.GetName())] = Value(item.GetValue())
	}
	return out
}

// EncodeSource returns a source as it travels.
func EncodeSource(s *driver.ModuleSource) ([]byte, error) {
	return proto.Marshal(&pb.Source{
		Code: s.Code, Filename: []byte(s.Filename), Defines: namedToPB(s.Defines), Headers: namedToPB(s.Headers),
		Dir: []byte(s.Dir), Include: convertAll[[]byte](s.Include),
		Options: convertAll[[]byte](s.Options), Entries: convertAll[[]byte](s.Entries),
	})
}

// DecodeSource undoes EncodeSource.
func DecodeSource(encoded []byte) (driver.ModuleSource, error) {
	var s pb.Source
	err := proto.Unmarshal(encoded, &s)
	return driver.ModuleSource{
		Code: s.GetCode(), Filename: CleanText(string(s.GetFilename())),
		Defines: namedFromPB[string](s.GetDefines()), Headers: namedFromPB[[]byte](s.GetHeaders()),
		Dir: string(s.GetDir()), Include: convertAll[string](s.GetInclude()),
		Options: convertAll[string](s.GetOptions()), Entries: convertAll[string](s.GetEntries()),
	}, err
}

// KernelRequestToPB converts a request whose constants have the four types that a backend receives.
func KernelRequestToPB(r *driver.KernelRequest) *pb.ModuleKernelRequest {
	out := &pb.ModuleKernelRequest{
		Entry: r.Entry, SubgroupSize: r.SubgroupSize, Cooperative: r.Cooperative, Cluster: dimToPB(r.Cluster),
	}
	if b := r.Block; b != nil {
		out.Block = &pb.ModuleKernelRequest_Block{Threads: dimToPB(b.Threads), SharedBytes: b.SharedBytes}
	}
	for id, value := range r.Constants {
		c := &pb.ModuleKernelRequest_Constant{Id: id}
		switch v := value.(type) {
		case bool:
			c.Value = &pb.ModuleKernelRequest_Constant_Truth{Truth: v}
		case int64:
			c.Value = &pb.ModuleKernelRequest_Constant_Signed{Signed: v}
		case uint64:
			c.Value = &pb.ModuleKernelRequest_Constant_Unsigned{Unsigned: v}
		case float64:
			c.Value = &pb.ModuleKernelRequest_Constant_Real{Real: v}
		}
		out.Constants = append(out.Constants, c)
	}
	return out
}

// KernelRequestFromPB undoes KernelRequestToPB. A constant of an unknown type is nil.
func KernelRequestFromPB(r *pb.ModuleKernelRequest) driver.KernelRequest {
	out := driver.KernelRequest{Entry: r.GetEntry(), KernelOptions: driver.KernelOptions{
		Constants: map[uint32]any{}, SubgroupSize: r.GetSubgroupSize(), Cooperative: r.GetCooperative(), Cluster: dimFromPB(r.GetCluster()),
	}}
	if b := r.GetBlock(); b != nil {
		out.Block = &driver.Block{Threads: dimFromPB(b.GetThreads()), SharedBytes: b.GetSharedBytes()}
	}
	for _, c := range r.GetConstants() {
		var value any
		switch v := c.GetValue().(type) {
		case *pb.ModuleKernelRequest_Constant_Truth:
			value = v.Truth
		case *pb.ModuleKernelRequest_Constant_Signed:
			value = v.Signed
		case *pb.ModuleKernelRequest_Constant_Unsigned:
			value = v.Unsigned
		case *pb.ModuleKernelRequest_Constant_Real:
			value = v.Real
		}
		out.Constants[c.GetId()] = value
	}
	return out
}

// SignatureToPB converts a kernel's signature.
func SignatureToPB(s driver.Signature) *pb.Signature {
	out := &pb.Signature{
		Known: s.Known, Separate: s.Separate, NumbersBindings: s.NumbersBindings,
		PackedBytes: s.PackedBytes, MaxPackedBytes: s.MaxPackedBytes,
		PerBlock: s.PerBlock, Threads: dimToPB(s.Threads), MaxThreads: s.MaxThreads, MaxSharedBytes: s.MaxSharedBytes,
		MaxResidentBlocks: s.MaxResidentBlocks, Cluster: dimToPB(s.Cluster),
	}
	for _, p := range s.Params {
		out.Params = append(out.Params, &pb.Signature_Param{
			Kind: uint32(p.Kind), Size: p.Size, Access: uint32(p.Access), Set: p.Set, Binding: p.Binding,
			Format: string(p.Format), Integer: p.Integer,
		})
	}
	return out
}

// SignatureFromPB undoes SignatureToPB. A kind of parameter that this version
// does not know is checked by its size alone.
func SignatureFromPB(s *pb.Signature) driver.Signature {
	out := driver.Signature{
		Known: s.GetKnown(), Separate: s.GetSeparate(), NumbersBindings: s.GetNumbersBindings(),
		PackedBytes: s.GetPackedBytes(), MaxPackedBytes: s.GetMaxPackedBytes(),
		PerBlock: s.GetPerBlock(), Threads: dimFromPB(s.GetThreads()), MaxThreads: s.GetMaxThreads(), MaxSharedBytes: s.GetMaxSharedBytes(),
		MaxResidentBlocks: s.GetMaxResidentBlocks(), Cluster: dimFromPB(s.GetCluster()),
	}
	for _, p := range s.GetParams() {
		param := driver.Param{
			Size: p.GetSize(), Access: driver.Access(p.GetAccess()) & driver.ReadWrite, Set: p.GetSet(), Binding: p.GetBinding(),
			Format: driver.ImageFormat(CleanText(p.GetFormat())), Integer: p.GetInteger(),
		}
		if p.GetKind() <= uint32(driver.ParamSampler) {
			param.Kind = driver.ParamKind(p.GetKind())
		}
		out.Params = append(out.Params, param)
	}
	return out
}
