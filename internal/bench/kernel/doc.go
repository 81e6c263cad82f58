// Kernel measures what the kernel probes cost a target, and how good their estimates are. Run it as root from the root of
// the checkout.
package main
