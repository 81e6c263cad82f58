package causal

import (
	"errors"

	"xtop/causal/internal/ledger"
)

func openScheduler(*ledger.Ledger) (backend, error) {
	return nil, errors.New("it is not in this version")
}
