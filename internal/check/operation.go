package check

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// maxAttributeBytes keeps a request for an operation within wire.MaxMessage.
const maxAttributeBytes = 64 << 10

// OperationRequest checks a request against a device.
func OperationRequest(r *driver.OperationRequest, caps *driver.Capabilities) error {
	if err := Name(r.Name, "an operation"); err != nil {
		return err
	}
	total := 0
	for name, value := range r.Attributes {
		if err := Name(name, "an attribute"); err != nil {
			return err
		}
		if strings.ContainsRune(value, 0) {
			return Invalid("the attribute %s has a NUL", name)
		}
		total += len(name) + len(value)
	}
	if total > maxAttributeBytes {
		return Invalid("the attributes have %d bytes; the limit is %d", total, maxAttributeBytes)
	}
	if r.Library == "" {
		return served(r.Name, caps.Operations)
	}
	if !caps.OperationLibraries {
		return Errorf(driver.ErrUnsupported, "the device or its plugin loads no libraries of operations")
	}
	return nil
}

func served(name string, operations []driver.OperationInfo) error {
	var usable []string
	for _, info := range operations {
		switch {
		case info.Name == name && info.Missing != "":
			return Errorf(driver.ErrUnsupported, "%s", info.Missing)
		case info.Missing == "":
			usable = append(usable, info.Name)
		}
	}
	if slices.Contains(usable, name) {
		return nil
	}
	return Errorf(driver.ErrUnsupported, "the device has no such operation; it has %s", cmp.Or(strings.Join(usable, ", "), "none"))
}

// Needs checks what an operation asks of its calls, and fills in the defaults.
func Needs(n *driver.Needs) error {
	if n.Workspace < 0 || n.Workspace > MaxSize {
		return fmt.Errorf("the operation asks for a workspace of %d bytes", n.Workspace)
	}
	if len(n.Operands) >= driver.MaxArgs {
		return fmt.Errorf("the operation has %d operands; the limit is %d", len(n.Operands), driver.MaxArgs-1)
	}
	for i := range n.Operands {
		o := &n.Operands[i]
		o.Alignment = cmp.Or(o.Alignment, 1)
		aligns := o.Alignment <= MaxBindAlignment && bits.OnesCount64(uint64(o.Alignment)) == 1 && o.Alignment > 0
		if !aligns || o.Size < 0 || o.Access > driver.ReadWrite {
			return fmt.Errorf("the operation's operand %d has the access %d, the size %d and the alignment %d", i, o.Access, o.Size, o.Alignment)
		}
	}
	return nil
}

// Call checks the arguments of a call, without its workspace. It allocates only for an error.
func Call(args []wire.Arg, operands []driver.Operand, caps *driver.Capabilities) error {
	anyBuffer := *caps
	anyBuffer.BindAlignment, anyBuffer.MaxBindSize, anyBuffer.IndirectBlocks, anyBuffer.Images = 1, 0, false, false
	if err := checkArgs(args, &driver.Signature{Known: true}, &anyBuffer); err != nil || operands == nil {
		return err
	}
	given := 0
	for i := range args {
		if !declarations.has(args[i].Type) {
			given++
		}
	}
	if given != len(operands) {
		return Invalid("the operation takes %d arguments, but %d were given", len(operands), given)
	}
	for i := range args {
		if declarations.has(args[i].Type) {
			continue
		}
		if misfit := judgeOperand(args, i, &operands[0]); misfit != "" {
			return Invalid("%s %s", cmp.Or(operands[0].Name, fmt.Sprint("argument ", i)), misfit)
		}
		operands = operands[1:]
	}
	return nil
}

// judgeOperand says what is wrong with an argument, if anything.
func judgeOperand(args []wire.Arg, i int, o *driver.Operand) string {
	a := &args[i]
	size := int64(a.Type.Size())
	if a.Type == driver.ArgBytes {
		size = a.Range.Size
	}
	switch {
	case o.Access == 0 && (bindingTypes.has(a.Type) || size != o.Size):
		return fmt.Sprintf("is %s, but the operation takes a value of %d bytes", argName(a), o.Size)
	case o.Access == 0:
		return ""
	case a.Type != driver.ArgBuffer:
		return fmt.Sprintf("is %s, but the operation takes a buffer", argName(a))
	case o.Access&^a.Access != 0:
		return fmt.Sprintf("is declared as %s, but the operation's is %s", accessNames[a.Access], accessNames[o.Access])
	case a.Range.Size < o.Size:
		return fmt.Sprintf("has %d bytes, but needs %d", a.Range.Size, o.Size)
	case a.Range.Offset%o.Alignment != 0:
		return fmt.Sprintf("starts at byte %d of its memory, but needs a multiple of %d", a.Range.Offset, o.Alignment)
	}
	for j := range args {
		if o.Access&driver.Write != 0 && j != i && args[j].Type == driver.ArgBuffer && overlap(&a.Range, &args[j].Range) {
			return fmt.Sprintf("is written, and overlaps argument %d", j)
		}
	}
	return ""
}

func overlap(a, b *wire.Range) bool {
	return a.Memory == b.Memory && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
}
