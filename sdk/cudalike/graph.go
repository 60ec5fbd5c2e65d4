package cudalike

import (
	"runtime"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// graph is commands in a line, each after the one before.
type graph struct {
	device       *device
	handle, last uintptr
}

func (d *device) newGraph() (*graph, error) {
	g := &graph{device: d}
	return g, d.api.GraphCreate.call(&g.handle, 0)
}

// add appends a node and returns it.
func (g *graph) add(f *function, args ...any) (node uintptr, err error) {
	var after []uintptr
	if g.last != 0 {
		after = []uintptr{g.last}
	}
	if err = f.call(append([]any{&node, g.handle, after, len(after)}, args...)...); err == nil {
		g.last = node
	}
	return node, err
}

func (g *graph) addLaunch(p *params, l *driver.Launch) (uintptr, error) {
	defer runtime.KeepAlive(p)
	p.set(l)
	node, err := g.add(&g.device.api.GraphAddLaunch, &p.node)
	attributes := l.Kernel.(*kernel).attributes
	for i := 0; i < len(attributes) && err == nil; i++ {
		err = g.device.api.NodeSet.call(node, attributes[i].id, &attributes[i].value)
	}
	return node, err
}

func (g *graph) addCommand(p *params, c *driver.Command) (err error) {
	d, size := g.device, uintptr(c.Dst.Size)
	switch c.Op {
	case driver.OpLaunch:
		_, err = g.addLaunch(p, &c.Launch)
	case driver.OpFill:
		fill := &fillNode{address: addressOf(&c.Dst), pitch: size, value: uint32(c.Value), elementSize: 1, width: size, height: 1}
		_, err = g.add(&d.api.GraphAddFill, fill, d.context)
	case driver.OpCopy:
		side := func(r *driver.Range) copySide { return copySide{kind: memoryUnified, address: addressOf(r)} }
		_, err = g.add(&d.api.GraphAddCopy, &copyNode{src: side(&c.Src), dst: side(&c.Dst), width: size, height: 1, depth: 1}, d.context)
	case driver.OpCopyRegion:
		err = g.addRegion(c)
	default:
		err = driver.ErrUnsupported
	}
	return err
}

func (g *graph) instantiate() (exec uintptr, err error) {
	err = g.device.api.ExecCreate.call(&exec, g.handle, 0)
	return exec, err
}

func (g *graph) close() error { return g.device.api.GraphFree.call(g.handle) }
