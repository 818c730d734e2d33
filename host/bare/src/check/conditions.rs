//! The specification's failure conditions, and which of them this test has provoked.

use alloc::collections::BTreeSet;
use alloc::string::String;

use redoubt_abi::{psci, rmi, rsi};
use spin::mutex::SpinMutex;

/// Every command of chapters B4 to B6 that can fail, with the names of its conditions.
const CONDITIONS: &[(u32, &str)] = &[
    (
        rmi::DATA_CREATE,
        "src_align src_bound src_pas data_align data_bound data_state data_bound2 rd_align \
         rd_bound rd_state ipa_align ipa_bound realm_state rtt_walk rtte_state",
    ),
    (
        rmi::DATA_CREATE_UNKNOWN,
        "data_align data_bound data_state data_bound2 rd_align rd_bound rd_state ipa_align \
         ipa_bound rtt_walk rtte_state",
    ),
    (rmi::DATA_DESTROY, "rd_align rd_bound rd_state ipa_align ipa_bound rtt_walk rtte_state"),
    (rmi::GRANULE_DELEGATE, "gran_align gran_bound gran_state gran_gpt"),
    (rmi::GRANULE_UNDELEGATE, "gran_align gran_bound gran_state"),
    (
        rmi::PSCI_COMPLETE,
        "alias calling_align calling_bound calling_state target_align target_bound target_state \
         pending owner target status",
    ),
    (rmi::REALM_ACTIVATE, "rd_align rd_bound rd_state realm_state"),
    (
        rmi::REALM_CREATE,
        "params_align params_bound params_pas params_valid params_supp alias rd_align rd_bound \
         rd_state rtt_align rtt_num_level rtt_state vmid_valid",
    ),
    (rmi::REALM_DESTROY, "rd_align rd_bound rd_state realm_live"),
    (rmi::REC_AUX_COUNT, "rd_align rd_bound rd_state"),
    (
        rmi::REC_CREATE,
        "params_align params_bound params_pas rec_align rec_bound rec_state rd_align rd_bound \
         rd_state realm_state num_recs mpidr_index num_aux aux_align aux_alias aux_state",
    ),
    (rmi::REC_DESTROY, "rec_align rec_bound rec_gran_state rec_state"),
    (
        rmi::REC_ENTER,
        "run_align run_bound run_pas rec_align rec_bound rec_gran_state realm_new system_off \
         rec_state rec_runnable rec_mmio rec_gicv3 rec_psci",
    ),
    (
        rmi::RTT_CREATE,
        "rd_align rd_bound rd_state level_bound ipa_align ipa_bound rtt_align rtt_bound \
         rtt_state rtt_bound2 rtt_walk rtte_state",
    ),
    (
        rmi::RTT_DESTROY,
        "rd_align rd_bound rd_state level_bound ipa_align ipa_bound rtt_walk rtte_state \
         rtt_live",
    ),
    (
        rmi::RTT_FOLD,
        "rd_align rd_bound rd_state level_bound ipa_align ipa_bound rtt_walk rtte_state \
         rtt_homo",
    ),
    (
        rmi::RTT_INIT_RIPAS,
        "rd_align rd_bound rd_state size_valid top_bound realm_state base_align rtte_state \
         top_gran_align no_progress",
    ),
    (
        rmi::RTT_MAP_UNPROTECTED,
        "attr_valid rd_align rd_bound rd_state level_bound addr_align addr_bound ipa_align \
         ipa_bound rtt_walk rtte_state",
    ),
    (rmi::RTT_READ_ENTRY, "rd_align rd_bound rd_state level_bound ipa_align ipa_bound"),
    (
        rmi::RTT_SET_RIPAS,
        "rd_align rd_bound rd_state rec_align rec_bound rec_gran_state rec_state rec_owner \
         size_valid base_bound top_bound base_align top_gran_align no_progress",
    ),
    (
        rmi::RTT_UNMAP_UNPROTECTED,
        "rd_align rd_bound rd_state level_bound ipa_align ipa_bound rtt_walk rtte_state",
    ),
    (
        rsi::ATTESTATION_TOKEN_CONTINUE,
        "addr_align addr_bound offset_bound size_overflow size_bound state unknown",
    ),
    (rsi::HOST_CALL, "addr_align addr_bound"),
    (rsi::IPA_STATE_GET, "base_align end_align size_valid rgn_bound"),
    (rsi::IPA_STATE_SET, "base_align top_align size_valid rgn_bound ripas_valid"),
    (rsi::MEASUREMENT_EXTEND, "index_bound size_bound"),
    (rsi::MEASUREMENT_READ, "index_bound"),
    (rsi::REALM_CONFIG, "addr_align addr_bound"),
    (psci::AFFINITY_INFO, "target_bound target_match"),
    (psci::CPU_ON, "entry mpidr runnable"),
];

/// A token's signature failed, which no caller can bring about.
const OUT_OF_REACH: (u32, &str) = (rsi::ATTESTATION_TOKEN_CONTINUE, "unknown");

static PROVOKED: SpinMutex<BTreeSet<(u32, String)>> = SpinMutex::new(BTreeSet::new());

/// Notes that `function` was refused as it must be under `condition`.
pub fn note(function: u32, condition: &str) {
    PROVOKED.lock().insert((function, condition.into()));
}

/// Checks that this test has provoked each failure condition of `function`.
#[track_caller]
pub fn assert_all_provoked(function: u32) {
    let (_, names) = CONDITIONS.iter().find(|row| row.0 == function).expect("it cannot fail");
    for name in names.split(' ').filter(|&name| (function, name) != OUT_OF_REACH) {
        assert!(PROVOKED.lock().contains(&(function, name.into())), "no row provokes {name}");
    }
}
