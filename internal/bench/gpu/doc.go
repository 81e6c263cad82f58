// Command gpu compares xtop with torch.profiler on a machine with an NVIDIA GPU and PyTorch. Run it from the root
// of the checkout; docs/performance.md has the method.
package main
