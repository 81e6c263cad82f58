// Package alarm has a timer for collectors that wake hundreds of times a second.
package alarm
