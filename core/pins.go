package core

import (
	"cmp"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/locate"
)

// withPins gives the plugins that have no hash the one that the environment has for them.
func withPins(plugins map[string]Plugin) (map[string]Plugin, error) {
	pins, err := locate.Pins()
	if err != nil {
		return nil, check.Invalid("%w", err)
	}
	if plugins == nil {
		plugins = map[string]Plugin{}
	}
	for name, sum := range pins {
		plugin := plugins[name]
		plugin.SHA256 = cmp.Or(plugin.SHA256, sum)
		plugins[name] = plugin
	}
	return plugins, nil
}
