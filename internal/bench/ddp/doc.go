// Command ddp measures what xtop adds to a step of two ranks, and the size of their flight recording. With -gpu the
// ranks are PyTorch's DDP on one GPU, and otherwise a rehearsal on the fake driver. Run it from the checkout.
package main
