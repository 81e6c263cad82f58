// A library that is loaded late, and has no debug information.
int loaded = 42;
