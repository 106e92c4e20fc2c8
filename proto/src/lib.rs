//! The gRPC protocols, and the checked types that cross a process or land on a token.
