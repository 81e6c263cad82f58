// Watch measures watchpoints, polled values and memory heat on programs with known answers. Run it from the root of the
// checkout.
package main
