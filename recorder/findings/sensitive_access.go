package findings

import (
	"fmt"
	"slices"
	"strings"

	"xtop/recorder"
)

// credentialFiles are parts of paths. Those that HTTP clients read by themselves, such as .netrc and .env, are left out.
var credentialFiles = []string{
	"/.ssh/id_", "/.ssh/*", "/.aws/credentials", "/.config/gcloud/credentials", "/.kube/config", "/.docker/config.json",
	"/.git-credentials", "/.gnupg/private-keys", "/.pgpass", "/etc/shadow",
}

func holdsCredentials(path string) bool {
	return !strings.HasSuffix(path, ".pub") && slices.ContainsFunc(credentialFiles, func(part string) bool { return strings.Contains(path, part) })
}

// sensitiveAccess finds a system call on a file of credentials, in a job that calls a model. It costs no time.
func sensitiveAccess(s *scene) []Finding {
	if !slices.ContainsFunc(s.requests(), func(sent []request) bool {
		return slices.ContainsFunc(sent, func(r request) bool { return r.tokens > 0 })
	}) {
		return nil
	}
	for _, totals := range s.totals() {
		p := &process{ProcessTotals: totals}
		if all, chief := p.calls(func(op recorder.Operation) bool { return op.Kind == recorder.CallSystem && holdsCredentials(op.Detail) }); all.Count > 0 {
			return []Finding{{
				From: s.from, To: s.to, WorstFrom: s.from, WorstTo: s.to, Host: p.Host, PID: p.PID,
				Evidence: fmt.Sprintf("%s (pid %d) used %s, in a job that calls a model.", p.Name, p.PID, chief.Detail),
				Advice:   "See the call in the Calls tab. If it was not meant, replace that credential, and run the agent as a user who cannot read it.",
			}}
		}
	}
	return nil
}
