//! The manager's tree: pools, devices and the resources they serve.
