//! The token's tree: PKCS#11, the page store and its gRPC service.
