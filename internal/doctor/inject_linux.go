package doctor

import "xtop/internal/target/inject"

var canInject = inject.Check
