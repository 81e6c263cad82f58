// Convert measures the opening of large traces, and how often xtop diff is right. Run it from the checkout's root.
package main
