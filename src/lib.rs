//! The command lines, the REST API and the web console.
