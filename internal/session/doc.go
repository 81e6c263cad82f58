// Package session runs the collectors on one job. It owns the overhead budget, the recording that they write, and a
// command that xtop has started. Views steer it with the values of package command.
package session
