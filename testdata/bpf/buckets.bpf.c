// Returns the bucket of the first word of its context.
#include "../../recorder/buckets.h"

__attribute__((section("uprobe"))) int bucket(const unsigned long long *ctx) { return (int)bucket_of(*ctx); }
