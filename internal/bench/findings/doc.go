// Command findings plays the planted faults of testdata/findings and their twins under xtop record, and compares what
// xtop finds with the slowdown that the programs measure themselves. Run it as root from the checkout.
package main
