//! The custom resource types, and the YAML generated from them.
