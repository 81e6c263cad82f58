// Package hooktest tests hooks on real programs, through the engine's public API.
package hooktest
