package backend

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// withEachCompiler runs a test with only one compiler on PATH.
func withEachCompiler(t *testing.T, test func(*testing.T)) {
	for _, c := range compilers {
		t.Run(c.path, func(t *testing.T) {
			path, err := exec.LookPath(c.path)
			if err != nil {
				testenv.Skip(t, needTools, "%v", err)
			}
			dir := t.TempDir()
			ok(t, os.Symlink(path, filepath.Join(dir, c.path)))
			t.Setenv("PATH", dir)
			test(t)
		})
	}
}

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		ok(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		ok(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestIncludes(t *testing.T) {
	const wrong = "#error the wrong file was found"
	withEachCompiler(t, func(t *testing.T) {
		dir := folderWith(t, map[string]string{
			"angle.h": wrong, "given.h": wrong, "sibling.h": wrong,
			"sub/outer.h":   "#ifndef OUTER\n#define OUTER 1\n#include \"sibling.h\"\n#include \"given.h\"\n#endif",
			"sub/sibling.h": "#include \"../sub/outer.h\"\n#define SIBLING 2",
			"sub/given.h":   wrong,
		})
		first, second := folderWith(t, map[string]string{"angle.h": "#define ANGLE 4"}), folderWith(t, map[string]string{"angle.h": wrong, "option.h": "#define OPTION 8"})
		image, err := compileGLSL(driver.ModuleSource{
			Code: []byte(`#version 450
				#include "sub/outer.h"
				#include <angle.h>
				#include <option.h>
				#include "memory/a.h"
				#if 0
				#include "missing.h"
				#endif
				#if OUTER + SIBLING + ANGLE + OPTION + GIVEN + NEXT + DEFINED EMPTY != 127
				#error a macro has the wrong value
				#endif
				void main() {}`),
			Dir: dir, Include: []string{first}, Options: []string{"-I", second},
			Defines: map[string]string{"DEFINED": "(60 + 4)", "EMPTY": ""},
			Headers: map[string][]byte{"given.h": []byte("#define GIVEN 16"), "memory/a.h": []byte(`#include "b.h"`), "memory/b.h": []byte("#define NEXT 32")},
		})
		ok(t, err)
		if want := filepath.Join(dir, "sub/sibling.h"); !slices.Contains(image.Inputs, want) {
			t.Errorf("the inputs %q lack %s", image.Inputs, want)
		}
	})
}

func TestErrorsNameTheirPlace(t *testing.T) {
	withEachCompiler(t, func(t *testing.T) {
		headers := map[string][]byte{"good.h": []byte("\n\n\n"), "bad.h": []byte("\nint f() { return nonsense; }")}
		for words, body := range map[string]string{
			"mine.comp:4": "#include \"good.h\"\nvoid main() { nonsense; }",
			"bad.h:2":     "#include \"bad.h\"\nvoid main() {}",
			"missing.h":   "#include <missing.h>\nvoid main() {}",
		} {
			_, err := compileGLSL(driver.ModuleSource{Code: []byte("// A comment.\n#version 450\n" + body), Filename: "mine.comp", Headers: headers})
			refused(t, err, driver.ErrCompile, words)
		}
	})
}

func TestValidatorRefusesOnlyWhatItKnowsToBeWrong(t *testing.T) {
	if _, found := findTool(validators); !found {
		testenv.Skip(t, needTools, "spirv-val is not installed")
	}
	const opSource, opExecutionMode, opCapability, opIAdd, opFAdd, future = 3, 16, 17, 128, 129, 60000
	type edit func(words []uint32) []uint32
	find := func(words []uint32, op uint32) (at int) {
		for at = 5; words[at]&0xffff != op; {
			at += int(words[at] >> 16)
		}
		return at
	}
	set := func(op uint32, index int, value uint32) edit {
		return func(words []uint32) []uint32 { words[find(words, op)+index] = value; return words }
	}
	declare := func(instruction ...uint32) edit {
		return func(words []uint32) []uint32 {
			return slices.Insert(words, find(words, opCapability)+2, instruction...)
		}
	}
	newLanguage, newMode, wrongType := set(opSource, 1, future), set(opExecutionMode, 2, future), set(opIAdd, 0, 5<<16|opFAdd)
	newCapability := declare(2<<16|opCapability, future)
	reconverging := func(words []uint32) []uint32 {
		at := find(words, opExecutionMode)
		return slices.Insert(words, at, 3<<16|opExecutionMode, words[at+1], 6023)
	}
	for what, c := range map[string]struct {
		edits []edit
		valid bool
	}{
		"a new language":                  {[]edit{newLanguage}, true},
		"a new capability":                {[]edit{newCapability}, true},
		"maximal reconvergence":           {[]edit{reconverging}, true},
		"a mode that nothing declares":    {[]edit{newMode}, false},
		"a wrong type":                    {[]edit{wrongType}, false},
		"a new language and a wrong type": {[]edit{newLanguage, wrongType}, false},
		"reconvergence and a wrong type":  {[]edit{reconverging, wrongType}, false},
	} {
		src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.AXPB)
		words := make([]uint32, len(src.Code)/4)
		must(binary.Decode(src.Code, binary.LittleEndian, words))
		for _, apply := range c.edits {
			words = apply(words)
		}
		code := must(binary.Append(nil, binary.LittleEndian, words))
		switch image, err := validate(driver.ModuleSource{Code: code}); {
		case !c.valid:
			refused(t, err, driver.ErrCompile, "spirv-val")
		case err != nil || !slices.Equal(image.Code, code):
			t.Errorf("a module with %s is changed or refused: %v", what, err)
		}
	}
}

func TestNewLanguagePassesTheValidationLayer(t *testing.T) {
	r := newRig(t, installed(t))
	src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.AXPB)
	const opSource, glsl, future = 3<<16 | 3, 2, 60000
	instruction := func(language uint32) []byte {
		return must(binary.Append(nil, binary.LittleEndian, []uint32{opSource, language}))
	}
	at := bytes.Index(src.Code, instruction(glsl))
	if at < 0 {
		t.Fatal("the module names no language")
	}
	copy(src.Code[at:], instruction(future))
	r.load(src.Code)
	ok(t, r.validation.err())
}

func TestCompiledCodeTakesNoDefines(t *testing.T) {
	src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.AXPB)
	_, err := new(device).CompileModule(driver.ModuleSource{Code: src.Code, Defines: map[string]string{"A": "1"}})
	refused(t, err, driver.ErrInvalid, "defines")
}
