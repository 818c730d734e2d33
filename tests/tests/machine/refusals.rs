//! Bad input gives status 125 and a message that names the cause.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use crate::kernels::gzipped_kernel;
use crate::sandbox::{Sandbox, image, images, noise};

#[track_caller]
fn assert_refused(sandbox: &Sandbox, line: &str, cause: &[&str]) {
    let outcome = sandbox.redoubt(line, &[]);
    outcome.fails_naming(cause);
    assert!(outcome.stdout.is_empty(), "{outcome}");
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn a_missing_file_is_named() {
    let sandbox = Sandbox::new();
    for option in ["kernel", "disk", "add", "firmware", "qemu"] {
        assert_refused(
            &sandbox,
            &format!("run --{option} ./absent -- true"),
            &["absent", "no such file"],
        );
    }
    for option in ["initrd", "payload"] {
        assert_refused(&sandbox, &format!("run --{option} ./absent"), &["absent", "no such file"]);
    }
}

#[test]
fn a_truncated_kernel_is_refused() {
    let sandbox = Sandbox::new();
    let assert_refused_without = |whole: &[u8], lost: usize| {
        sandbox.write("cut", &whole[..whole.len() - lost]);
        assert_refused(&sandbox, "run --kernel cut -- true", &["cut", "truncated"]);
    };
    let (ours, gzipped) = (fs::read(images().kernel()).unwrap(), gzipped_kernel());
    let debians = fs::read(image("debian-kernel")).unwrap();
    for whole in [&ours, &gzipped, &debians] {
        assert_refused_without(whole, whole.len() - 100);
        assert_refused_without(whole, whole.len() / 2);
    }
    // Only gzip and EFI's header tell where the file should end.
    assert_refused_without(&gzipped, 4096);
    assert_refused_without(&debians, 4096);
}

#[test]
fn a_kernel_for_another_architecture_is_refused() {
    let sandbox = Sandbox::new();
    // The marks of x86's boot protocol.
    let mut x86 = vec![0; 1 << 20];
    x86[0x1fe..0x206].copy_from_slice(b"\x55\xaa\xeb\x6aHdrS");
    sandbox.write("bzImage", x86);
    assert_refused(&sandbox, "run --kernel bzImage -- true", &["bzImage", "architecture", "x86"]);
}

#[test]
fn a_file_that_is_no_kernel_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("nothing", "");
    sandbox.write("folder/noise", noise(1 << 20));
    assert_refused(&sandbox, "run --kernel nothing -- true", &["empty"]);
    assert_refused(&sandbox, "run --kernel folder/noise -- true", &["not a kernel"]);
    assert_refused(&sandbox, "run --kernel folder -- true", &["folder"]);
    assert_refused(&sandbox, "run --kernel /dev/zero -- true", &["/dev/zero"]);
}

#[test]
fn an_impossible_size_or_count_is_refused() {
    let sandbox = Sandbox::new();
    for (options, cause) in [
        ("--memory 0", "memory"),
        ("--memory 1M", "memory"),
        ("--memory lots", "lots"),
        ("--memory=-1G", "-1G"),
        ("--memory 1000G", "memory"),
        ("--memory 99999999999999999999G", "99999999999999999999G"),
        ("--memory 4G --host-memory 2G", "memory"),
        ("--host-memory 64M", "memory"),
        ("--host-memory 100000G", "memory"),
        ("--cpus 0", "cpus"),
        ("--cpus 9", "cpus"),
        ("--sve 0", "multiple of 128"),
        ("--sve 200", "multiple of 128"),
        ("--normal --sve 4096", "not 4096"),
        ("--sve -128", "-128"),
        ("--host-cpus 0", "cpus"),
        ("--host-cpus 9", "cpus"),
        ("--forward 65536", "65536"),
        ("--timeout soon", "soon"),
    ] {
        assert_refused(&sandbox, &format!("run {options} -- true"), &[cause]);
    }
}

#[test]
fn a_port_in_use_is_refused() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    for line in [format!("run --forward {port}:80 -- true"), format!("start web --forward {port}")]
    {
        assert_refused(&Sandbox::new(), &line, &[&port, "in use"]);
    }
}

#[test]
fn a_mistaken_command_line_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.copy(&images().guest_initrd(), "initrd");
    assert_refused(&sandbox, "rnu", &["rnu"]);
    assert_refused(&sandbox, "run --nromal", &["--nromal"]);
    assert_refused(&sandbox, "run --normal --on-host -- true", &["--normal", "--on-host"]);
    assert_refused(&sandbox, "run --initrd initrd -- true", &["--initrd"]);
    assert_refused(&sandbox, "demo nonsense", &["nonsense"]);
    assert_refused(&sandbox, "exec nobody -- true", &["nobody"]);
    assert_refused(&sandbox, "stop nobody", &["nobody"]);
}

#[test]
fn stdin_that_cannot_be_read_is_not_taken_for_its_end() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("run --on-host -- sh -c", &["cat; echo whole"]);
    let output = command.stdin(fs::File::open("/").unwrap()).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(125), &b""[..]), "{message}");
    assert!(message.contains("cannot read stdin"), "{message}");
}
