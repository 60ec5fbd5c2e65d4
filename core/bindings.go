package core

import (
	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// bindings puts buffers that name their bindings into the order of a kernel's
// parameters, which is all that a plugin knows. Its slices are reused.
type bindings struct {
	slots []slot
	order []int      // for each arranged argument, its place among the caller's
	given []wire.Arg // the arguments in the caller's order
}

// slot is a buffer parameter, and the index of its argument.
type slot struct {
	set, binding uint32
	arg          int
}

const unfilled = -1

// arrange moves a command's bound buffers to the front, in the parameters' order.
func (b *bindings) arrange(c *wire.Command, args []Arg, params []driver.Param) error {
	b.slots, b.order, b.given = b.slots[:0], b.order[:0], append(b.given[:0], c.Args...)
	for _, p := range params {
		if check.IsBinding(&p) {
			b.slots = append(b.slots, slot{p.Set, p.Binding, unfilled})
		}
	}
	if err := b.fillNamed(args); err != nil {
		return err
	}
	if err := b.fillRest(args); err != nil {
		return err
	}
	for _, s := range b.slots {
		b.order = append(b.order, s.arg)
	}
	for i, w := range b.given {
		if w.Type != driver.ArgBuffer && w.Type != driver.ArgNone && w.Type != driver.ArgSampler {
			b.order = append(b.order, i)
		}
	}
	c.Args = c.Args[:0]
	for _, i := range b.order {
		c.Args = append(c.Args, b.given[i])
	}
	return nil
}

// fillNamed turns a buffer whose binding the kernel lacks into a declaration.
func (b *bindings) fillNamed(args []Arg) error {
	for i := range args {
		a := &args[i]
		if !a.named {
			continue
		}
		set, binding := uint32(a.bits>>32), uint32(a.bits)
		free, exists := b.find(set, binding)
		switch {
		case free != nil:
			free.arg = i
		case exists:
			return check.Invalid("argument %d names set %d, binding %d, which earlier arguments have filled", i, set, binding)
		case a.typ == driver.ArgBuffer:
			b.given[i].Type = driver.ArgUnbound
		}
	}
	return nil
}

// find returns the first unfilled slot of a binding, which has several if it is an array.
func (b *bindings) find(set, binding uint32) (free *slot, exists bool) {
	for i := range b.slots {
		if s := &b.slots[i]; s.set == set && s.binding == binding {
			if s.arg == unfilled {
				return s, true
			}
			exists = true
		}
	}
	return nil, exists
}

// fillRest gives the slots that are left the buffers that name none, in order.
func (b *bindings) fillRest(args []Arg) error {
	next := 0
	skipToBuffer := func() {
		for next < len(args) && (args[next].named || !args[next].isBinding()) {
			next++
		}
	}
	for i := range b.slots {
		s := &b.slots[i]
		if s.arg != unfilled {
			continue
		}
		skipToBuffer()
		if next == len(args) {
			return check.Invalid("no argument is left for set %d, binding %d; pass None if the kernel will not use it", s.set, s.binding)
		}
		s.arg = next
		next++
	}
	skipToBuffer()
	if next < len(args) {
		return check.Invalid("argument %d is left over, as the kernel's %d bindings are filled", next, len(b.slots))
	}
	return nil
}
