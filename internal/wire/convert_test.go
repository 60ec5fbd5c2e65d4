package wire

import (
	"errors"
	"fmt"
	"reflect"
	"syscall"
	"testing"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// fill gives every field a value, so that one added without a conversion is noticed.
func fill(v reflect.Value, next *uint64) {
	*next++
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), next)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), next)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, next)
		fill(value, next)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Pointer:
		if v.Type() == reflect.TypeFor[*driver.Block]() {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), next)
		}
	case reflect.Interface:
		v.Set(reflect.ValueOf(-int64(*next)))
	case reflect.Array:
		fill(v.Index(0), next)
	case reflect.String:
		v.SetString(fmt.Sprint(*next))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int64:
		v.SetInt(int64(*next))
	case reflect.Uint8:
		v.SetUint(1 + *next%3)
	case reflect.Uint32:
		v.SetUint(*next)
	}
}

func roundTrip[T any](t *testing.T, convert func(T) T) {
	t.Helper()
	var want T
	fill(reflect.ValueOf(&want).Elem(), new(uint64))
	if got := convert(want); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEveryFieldCrosses(t *testing.T) {
	roundTrip(t, func(v driver.DeviceInfo) driver.DeviceInfo { return InfoFromPB(InfoToPB(v)) })
	roundTrip(t, func(v driver.Capabilities) driver.Capabilities { return CapabilitiesFromPB(CapabilitiesToPB(v)) })
	roundTrip(t, func(v driver.Handle) driver.Handle { return HandleFromPB(HandleToPB(v), nil) })
	roundTrip(t, func(v driver.Signature) driver.Signature { return SignatureFromPB(SignatureToPB(v)) })
	roundTrip(t, func(v driver.KernelRequest) driver.KernelRequest { return KernelRequestFromPB(KernelRequestToPB(&v)) })
	roundTrip(t, func(v driver.ModuleSource) driver.ModuleSource {
		encoded, _ := EncodeSource(&v)
		v, _ = DecodeSource(encoded)
		return v
	})
}

func TestErrorsKeepTheirClassAndLoseControlCharacters(t *testing.T) {
	sent := map[error]error{syscall.EMFILE: ErrOutOfFDs, errors.Join(driver.ErrInvalid, driver.ErrDeviceLost): driver.ErrDeviceLost}
	for _, c := range classes {
		sent[c.class] = c.class
	}
	for err, class := range sent {
		got := FromStatus(ToStatus(fmt.Errorf("\x1b[2J\xff %w", err)))
		if want := "\ufffd[2J\ufffd " + err.Error(); !errors.Is(got, class) || got.Error() != want {
			t.Errorf("got %q, want %q in class %v", got, want, class)
		}
	}
}
