//! Generates the gRPC code with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let files = ["agent.proto", "discovery.proto", "record.proto", "tree.proto"];
    for file in files {
        println!("cargo:rerun-if-changed={file}");
    }
    // These hold values or PINs, so they get no `Debug`.
    let secret_bearing = [
        ".hsm.record.v1.Record",
        ".hsm.record.v1.Entry",
        ".hsm.agent.v1.ReadReply",
        ".hsm.agent.v1.HistoryReply",
        ".hsm.agent.v1.WriteRequest",
        ".hsm.agent.v1.Change",
        ".hsm.agent.v1.UnlockRequest",
        ".hsm.agent.v1.ChangePinRequest",
        ".hsm.agent.v1.ProvisionRequest",
        ".hsm.agent.v1.RandomReply",
    ];
    tonic_prost_build::configure()
        .btree_map(".")
        .skip_debug(secret_bearing)
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
