//! `hsm-operator discovery`.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use hsm_discovery::{Host, Scanner, Settings};
use hsm_proto::discovery::Selectors;
use hsm_supervisor::{Inspector, Outcome, Tree};

use super::{grpc_flags, parse_json, process};

#[derive(clap::Args)]
pub struct Args {
    /// Print what one scan finds, as JSON, and exit
    #[arg(long)]
    once: bool,
    /// What to look for, as JSON: usb [{vendorId, productId, serial}], autoDiscovery, devicePath, tpm,
    /// staticNodes {serial: node} and maxDevices
    #[arg(long, default_value = r#"{"autoDiscovery":true}"#, value_parser = parse_json::<Selectors>)]
    selectors: Selectors,
    /// The node's name in Kubernetes
    #[arg(long, env = "NODE_NAME", required_unless_present = "once")]
    node_name: Option<String>,
    /// The HSMDevice whose tokens these are
    #[arg(long, required_unless_present = "once")]
    device_name: Option<String>,
    /// The HSMDevice's namespace
    #[arg(long, env = "POD_NAMESPACE", required_unless_present = "once")]
    namespace: Option<String>,
    /// The time between scans; a kernel uevent prompts one at once
    #[arg(long, default_value = "5s", value_parser = parse_interval)]
    sync_interval: Duration,
    /// Where the node's /sys is
    #[arg(long, default_value = "/sys")]
    sysfs_root: PathBuf,
    /// Where the node's / is, for devicePath
    #[arg(long, default_value = "/")]
    host_root: PathBuf,
    /// libccid's Info.plist, for autoDiscovery [default: the installed one]
    #[arg(long)]
    ccid_list: Option<PathBuf>,
    /// The directory of the kubelet's kubelet.sock
    #[arg(long, default_value = "/var/lib/kubelet/device-plugins")]
    device_plugin_dir: PathBuf,
    /// An agent's access to a devicePath device node
    #[arg(long, default_value = "rw", value_parser = parse_permissions)]
    device_permissions: String,
    /// The address of both ports
    #[arg(long, default_value = "127.0.0.1")]
    bind_address: IpAddr,
    #[command(flatten)]
    grpc: grpc_flags::Flags,
}

pub fn run(args: Args) -> Outcome {
    let host = Host {
        node_name: args.node_name.unwrap_or_default(),
        sysfs: args.sysfs_root,
        root: args.host_root,
        ccid_list: args.ccid_list,
    };
    if args.once {
        return Ok(serde_json::to_writer_pretty(
            std::io::stdout(),
            &Scanner::new(args.selectors, host).scan(),
        )?);
    }
    let tls = args.grpc.tls(args.bind_address)?;
    let settings = Settings {
        namespace: args.namespace.unwrap_or_default(),
        device: args.device_name.unwrap_or_default(),
        selectors: args.selectors,
        host,
        scan_interval: args.sync_interval,
        plugin_directory: args.device_plugin_dir,
        device_permissions: args.device_permissions,
        grpc_address: (args.bind_address, args.grpc.port).into(),
        health_address: (args.bind_address, args.grpc.health_port).into(),
        tls,
    };
    process::serve(|shutdown| async {
        let inspector = Inspector::default();
        let tree = Tree::start(hsm_discovery::tree(settings, inspector.clone()), &inspector).await?;
        Ok(tree.run_until(shutdown).await?)
    })
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    match hsm_crds::duration::parse(text) {
        Ok(interval) if interval < Duration::from_millis(100) => Err("it must be at least 100ms".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn parse_permissions(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && text.chars().all(|letter| "rwm".contains(letter));
    valid.then(|| text.into()).ok_or("give some of r, w and m")
}
