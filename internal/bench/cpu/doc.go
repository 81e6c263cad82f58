// Command cpu compares xtop with perf and py-spy. Run it as root from the root of the checkout, on an idle machine
// with two cores or more; docs/performance.md has the method.
package main
