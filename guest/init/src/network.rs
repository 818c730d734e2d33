//! Network interfaces, in the calling thread's network namespace.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc::{self, c_char, c_short, c_ulong};
use redoubt_protocol::guest::NETMASK;

type Argument = libc::__c_anonymous_ifr_ifru;

/// TCP sizes a burst to what it has lately sent in a millisecond. Under emulation each burst costs
/// more than that, so a connection can stay at two segments. This setting is their least number.
const FEWEST_SEGMENTS: &str = "/proc/sys/net/ipv4/tcp_min_tso_segs";
const SEGMENTS_IN_64_KIB: &str = "44";

/// Gives an interface its address on a guest's network, and brings it up.
pub fn configure(interface: &str, address: Ipv4Addr) -> io::Result<()> {
    set(interface, libc::SIOCSIFADDR, address_argument(address))?;
    set(interface, libc::SIOCSIFNETMASK, address_argument(NETMASK))?;
    bring_up(interface)?;
    fs::write(FEWEST_SEGMENTS, SEGMENTS_IN_64_KIB)
}

/// Gives an Ethernet interface its hardware address.
pub fn set_mac(interface: &str, mac: [u8; 6]) -> io::Result<()> {
    let mut sa_data = [0; 14];
    sa_data[..6].copy_from_slice(&mac.map(|byte| byte as c_char));
    let ifru_hwaddr = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data };
    set(interface, libc::SIOCSIFHWADDR, Argument { ifru_hwaddr })
}

pub(crate) fn bring_up(interface: &str) -> io::Result<()> {
    set(interface, libc::SIOCSIFFLAGS, Argument { ifru_flags: libc::IFF_UP as c_short })
}

fn address_argument(address: Ipv4Addr) -> Argument {
    // As in `sockaddr_in`: two bytes of port, then the address.
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as c_char));
    Argument {
        ifru_addr: libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data },
    }
}

fn set(interface: &str, request: c_ulong, argument: Argument) -> io::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (to, from) in ifr_name.iter_mut().zip(interface.bytes()) {
        *to = from as c_char;
    }
    let change = libc::ifreq { ifr_name, ifr_ifru: argument };
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: each request in this file only reads one `ifreq`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), request, &change) })?;
    Ok(())
}
