package cudalike

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/scratch"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// Compilation is a request to a compiler that follows NVRTC's API.
type Compilation struct {
	// Prefix starts the names of the compiler's functions, such as "nvrtc".
	Prefix string
	// Source is the code, and Filename its name in the compiler's messages.
	Source   []byte
	Filename string
	// Options are the compiler's flags.
	Options []string
	// Outputs say what to fetch: "PTX" stands for nvrtcGetPTX.
	Outputs []string
}

// Compile returns the outputs of a compilation, in order. If the source does
// not compile, the error wraps [driver.ErrCompile] and holds the log.
func (l *Library) Compile(c Compilation) ([][]byte, error) {
	outputs, _, err := l.compile(c, nil, nil)
	return outputs, err
}

// CompileModule is Compile for a source with all that it asks for. The source
// replaces c's Source and Filename, and its options come before c's. Common
// headers of C and C++ are found between the two. It also returns the symbol of each
// template's instance among the source's Entries.
func (l *Library) CompileModule(src driver.ModuleSource, c Compilation) (outputs [][]byte, names map[string]string, err error) {
	if err := checkText(src); err != nil {
		return nil, nil, err
	}
	search := newIncludeSearch(src)
	c.Filename = cmp.Or(src.Filename, defaultFilename)
	c.Source = search.located(src.Code, ".", c.Filename)

	var options []string
	for _, name := range slices.Sorted(maps.Keys(src.Defines)) {
		options = append(options, "-D"+name+"="+src.Defines[name])
	}
	for _, folder := range src.Include {
		options = append(options, "-I"+folder)
	}
	options = append(options, src.Options...)
	if src.Dir != "" { // This serves the includes that the search has not seen, such as one that a macro names.
		c.Options = append(slices.Clip(c.Options), "-I"+src.Dir)
	}
	compile := func(standard ...string) (err error) {
		c.Options = slices.Concat(options, standard, c.Options)
		outputs, names, err = l.compile(c, search.headers(), nameExpressions(src.Entries, c.Prefix == "nvrtc"))
		return err
	}
	// Code that includes nothing compiles even where no folder can be written, if the compiler needs none.
	if !bytes.Contains(src.Code, []byte("include")) && !strings.Contains(strings.Join(src.Options, " "), "include") {
		if err = compile(); err != nil && c.Prefix == "hiprtc" { // It makes files of its own, and does not say why it cannot.
			err = errors.Join(err, scratch.With(func(string) error { return nil }))
		}
		return outputs, names, err
	}
	err = scratch.With(func(folder string) error {
		if err := writeStandardHeaders(folder); err != nil {
			return err
		}
		return compile("-I" + folder)
	})
	return outputs, names, err
}

const defaultFilename = "kernel.cu"

var errNotText = fmt.Errorf("%w: the code is neither source text nor a binary of a known format", driver.ErrCompile)

// checkText refuses a NUL, at which the compiler would stop reading in silence.
func checkText(src driver.ModuleSource) error {
	if len(src.Code) == 0 {
		return errNotText
	}
	for name, text := range src.Headers {
		if bytes.IndexByte(text, 0) >= 0 {
			return fmt.Errorf("%w: the header %s has a NUL byte", driver.ErrInvalid, name)
		}
	}
	for _, text := range slices.Concat(src.Options, src.Entries, slices.Collect(maps.Values(src.Defines))) {
		if strings.ContainsAny(text, "\x00\n") {
			return fmt.Errorf("%w: %q has a NUL byte or a line break", driver.ErrInvalid, text)
		}
	}
	return nil
}

// nameExpressions returns, for each template's instance, an expression that has
// the compiler make it. Other names are found among the module's symbols. Only
// NVRTC takes the cast that chooses among overloaded templates.
func nameExpressions(entries []string, casts bool) map[string]string {
	expressions := map[string]string{}
	for _, entry := range entries {
		name, params := cutParams(entry)
		switch {
		case !strings.HasSuffix(name, ">"):
		case params != "" && casts:
			expressions[entry] = "(void(*)" + params + ")&" + name
		default:
			expressions[name] = "&" + name
		}
	}
	return expressions
}

func (l *Library) compile(c Compilation, headers, expressions map[string]string) ([][]byte, map[string]string, error) {
	if len(c.Source) == 0 || bytes.IndexByte(c.Source, 0) >= 0 {
		return nil, nil, errNotText
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	var headerNames, headerTexts []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		headerNames, headerTexts = append(headerNames, name), append(headerTexts, headers[name])
	}
	var program uintptr
	if err := l.Call(c.Prefix+"CreateProgram", &program, string(c.Source), cmp.Or(c.Filename, defaultFilename),
		len(headers), cStrings(&pinner, headerTexts), cStrings(&pinner, headerNames)); err != nil {
		return nil, nil, err
	}
	defer func() { _ = l.Call(c.Prefix+"DestroyProgram", &program) }() // It fails only for a bad handle.

	for _, expression := range slices.Compact(slices.Sorted(maps.Values(expressions))) {
		if err := l.Call(c.Prefix+"AddNameExpression", program, expression); err != nil {
			return nil, nil, fmt.Errorf("%w: %s: %w", driver.ErrCompile, expression, err)
		}
	}
	if err := l.Call(c.Prefix+"CompileProgram", program, len(c.Options), cStrings(&pinner, c.Options)); err != nil {
		log, _ := l.output(c.Prefix+"GetProgramLog", program) // Without a log, err still says something.
		return nil, nil, withLog(err, log)
	}
	outputs := make([][]byte, len(c.Outputs))
	for i, name := range c.Outputs {
		var err error
		if outputs[i], err = l.output(c.Prefix+"Get"+name, program); err != nil {
			return nil, nil, err
		}
	}
	names := map[string]string{}
	for entry, expression := range expressions {
		var symbol *byte
		if err := l.Call(c.Prefix+"GetLoweredName", program, expression, &symbol); err != nil {
			return nil, nil, fmt.Errorf("%w: %s: %w", driver.ErrCompile, entry, err)
		}
		names[entry] = unix.BytePtrToString(symbol)
	}
	return outputs, names, nil
}

// cStrings returns an array of C strings, which last until the pinner lets go.
func cStrings(pinner *runtime.Pinner, texts []string) (array []uintptr) {
	for _, text := range texts {
		terminated := append([]byte(text), 0)
		pinner.Pin(&terminated[0])
		array = append(array, word(terminated))
	}
	return array
}

func (l *Library) output(getter string, program uintptr) ([]byte, error) {
	var size uintptr
	if err := l.Call(getter+"Size", program, &size); err != nil || size == 0 {
		return nil, err
	}
	// Not every version counts the final NUL of a text.
	out := make([]byte, size+1)
	return out[:size], l.Call(getter, program, out)
}

// withLog makes an ErrCompile of an error and a C string, which may be empty.
func withLog(err error, log []byte) error {
	text := bytes.TrimSpace(bytes.ToValidUTF8([]byte(unix.ByteSliceToString(log)), []byte(string(utf8.RuneError))))
	if len(text) == 0 {
		return fmt.Errorf("%w: %w", driver.ErrCompile, err)
	}
	return fmt.Errorf("%w: %w\n%s", driver.ErrCompile, err, text)
}
