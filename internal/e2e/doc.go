// Package e2e tests the built xtop binary as its users meet it. It has no code but tests.
package e2e
