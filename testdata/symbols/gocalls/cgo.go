package main

// int twice(int n) { return 2 * n; }
import "C"

func init() { C.twice(1) }
