package sdk

import (
	"context"
	"fmt"
	"slices"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/internal/wire/pb"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// sequence is recorded commands: native, or kept to be issued one by one.
type sequence struct {
	native   driver.Sequence
	commands []driver.Command
}

func (q *sequence) close() error {
	if q.native == nil {
		return nil
	}
	return q.native.Close()
}

func (s *service) NewSequence(ctx context.Context, req *pb.SequenceRequest) (*pb.SequenceReply, error) {
	d, encoded, err := s.deviceAndBlob(ctx, req.GetDevice(), req.GetCommandsFd())
	if err != nil {
		return nil, err
	}
	q := &sequence{}
	r := resolver{objects: &s.objects, device: d}
	for c := (wire.Command{}); len(encoded) > 0; {
		if encoded, err = c.Decode(encoded); err != nil {
			return nil, check.Invalid("%v", err)
		}
		command, err := r.command(&c)
		if err != nil {
			return nil, fmt.Errorf("step %d: %w", len(q.commands), err)
		}
		command.Launch.Args, command.Launch.Data = slices.Clone(command.Launch.Args), slices.Clone(command.Launch.Data)
		if call := command.Call; call != nil {
			call.Args, call.Data = slices.Clone(call.Args), slices.Clone(call.Data)
		}
		r.recycle()
		q.commands = append(q.commands, command)
	}
	if d.caps.Sequences && len(q.commands) > 0 && (d.caps.NativeRegions || !slices.ContainsFunc(q.commands, isRegion)) {
		native, err := d.impl.(driver.Recorder).Record(q.commands)
		if err == nil {
			q.native, q.commands = native, nil
		} else if wire.CodeOf(err) != wire.CodeUnsupported {
			return nil, err
		}
	}
	return &pb.SequenceReply{Native: q.native != nil}, s.objects.add(req.GetId(), d, q)
}
