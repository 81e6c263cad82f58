// Command warps measures warp timelines on stock PyTorch: which kernels get one, how true it is, what a probed launch
// costs, whether outputs change, and how soon a key brings one. It needs an sm_90 GPU, and runs in the checkout's root.
package main
