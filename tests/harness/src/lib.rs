//! Real parts for tests: a control plane, tokens and operator processes.
