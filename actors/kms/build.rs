//! Generates the gRPC code with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=kms.proto");
    let code = tonic_prost_build::configure()
        .btree_map(".")
        .skip_debug([".v2.EncryptRequest", ".v2.DecryptResponse"]);
    Ok(code.compile_fds(protox::compile(["kms.proto"], ["."])?)?)
}
