package spirv

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// maxElements bounds the work for an array of bindings. No launch has that many arguments.
const maxElements = 1024

// Binding is one buffer, image or sampler: a binding, or an element of an array of bindings.
type Binding struct {
	Set, Number, Element uint32
	Resource             Resource
	Uniform              bool // of a buffer, which is else a storage buffer
	ReadOnly, WriteOnly  bool
	// Counted says that the code asks how many elements the buffer has, and that
	// these are not whole words. A few more bytes could change the answer.
	Counted bool
	// Format is what an image declares, if anything. Integer says that its pixels are no floats.
	Format  driver.ImageFormat
	Integer bool
}

// slot names a [Binding].
type slot [3]uint32

// addParameters adds the bindings and the push constants. A global counts even
// if the code never touches it, so that it keeps its argument.
func (s *specialization) addParameters(k *Kernel) error {
	switch {
	case len(s.entries) == 1:
		return s.addVariables(k, func(uint32) bool { return true })
	case s.Version >= Version(4):
		listed := map[uint32]bool{}
		for _, id := range s.entry.uses {
			listed[id] = true
		}
		return s.addVariables(k, func(id uint32) bool { return listed[id] })
	}
	// An older module does not say which globals belong to which entry point.
	// They share all, unless those cannot be one list of parameters.
	err := s.addVariables(k, func(uint32) bool { return true })
	if err != nil {
		k.Scalars = nil
		err = s.addVariables(k, func(id uint32) bool { return s.reached[id] })
	}
	return err
}

func (s *specialization) addVariables(k *Kernel, belongs func(id uint32) bool) error {
	bindings := map[slot]Binding{}
	for _, v := range s.globals {
		id, class := v.args[1], v.args[2]
		var err error
		switch typ := s.pointee(id); {
		case !belongs(id):
		case typ == 0:
			err = fmt.Errorf("malformed SPIR-V: variable %d is not a pointer", id)
		case class == classPushConstant:
			err = s.addPushConstants(k, typ)
		case class == classUniformConstant, class == classUniform, class == classStorageBuffer:
			err = s.addBinding(bindings, id, typ, class)
		}
		if err != nil {
			return err
		}
	}
	k.Bindings = slices.SortedFunc(maps.Values(bindings), func(a, b Binding) int {
		return cmp.Or(cmp.Compare(a.Set, b.Set), cmp.Compare(a.Number, b.Number), cmp.Compare(a.Element, b.Element))
	})
	return nil
}

func (s *specialization) addPushConstants(k *Kernel, typ uint32) error {
	if k.Scalars != nil {
		return errors.New("the entry point has several blocks of push constants")
	}
	// An optimiser can leave a block with no members.
	if def := s.defs[typ]; def.op == opTypeStruct && len(def.args) == 1 {
		return nil
	}
	if err := s.flatten(k, typ, position{}); err != nil {
		return fmt.Errorf("push constants: %w", err)
	}
	return nil
}

func (s *specialization) addBinding(bindings map[slot]Binding, id, typ, class uint32) error {
	number, ok := s.decoration(id, decorationBinding)
	if !ok {
		return fmt.Errorf("variable %d has no binding", id)
	}
	set, _ := s.decoration(id, decorationDescriptorSet)
	elements := uint32(1)
	if def := s.defs[typ]; def.op == opTypeArray {
		typ, elements = def.args[1], s.values[def.args[2]].count()
	}
	b := Binding{Set: set, Number: number}
	switch {
	case class != classUniformConstant && s.defs[typ].op != opTypeStruct, elements == 0, elements > maxElements, len(bindings) > maxElements:
		return fmt.Errorf("binding %d of set %d is neither one buffer nor a short array of a fixed length", number, set)
	case class == classUniformConstant:
		if err := s.describeImage(&b, id, typ); err != nil {
			return fmt.Errorf("binding %d of set %d %w", number, set, err)
		}
	default:
		_, oldStyleStorage := s.decoration(typ, decorationBufferBlock)
		b.Uniform, b.Counted = class == classUniform && !oldStyleStorage, s.isCounted(typ)
		b.ReadOnly = b.Uniform || s.wholly(id, typ, decorationNonWritable)
		b.WriteOnly = !b.ReadOnly && s.wholly(id, typ, decorationNonReadable)
	}
	for b.Element = range elements {
		merged, at := b, slot{set, number, b.Element}
		if alias, ok := bindings[at]; ok {
			if alias.Resource != b.Resource || alias.Format != b.Format || alias.Integer != b.Integer {
				return fmt.Errorf("binding %d of set %d is declared twice, as different kinds of resource or image", number, set)
			}
			if alias.Uniform != b.Uniform {
				return fmt.Errorf("binding %d of set %d is both a uniform and a storage buffer", number, set)
			}
			merged.ReadOnly, merged.WriteOnly = b.ReadOnly && alias.ReadOnly, b.WriteOnly && alias.WriteOnly
			merged.Counted = b.Counted || alias.Counted
		}
		bindings[at] = merged
	}
	return nil
}

func (m *Module) isCounted(block uint32) bool {
	members := m.defs[block].args
	stride, _ := m.decoration(members[len(members)-1], decorationArrayStride)
	return m.measured[block] && stride%4 != 0
}

// wholly reports whether a variable, or else every member of its struct, has a decoration.
func (m *Module) wholly(variable, typ, kind uint32) bool {
	if _, ok := m.decoration(variable, kind); ok {
		return true
	}
	for i := range m.defs[typ].args[1:] {
		if _, ok := m.memberDecoration(typ, i, kind); !ok {
			return false
		}
	}
	return true
}
