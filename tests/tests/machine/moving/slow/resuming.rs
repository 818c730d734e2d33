//! Several suspended realms, and copies of their files.

use redoubt_launcher::Images;

use crate::moving::Site;
use crate::sandbox::Sandbox;
use crate::update;

#[test]
fn three_realms_resume_in_any_order_and_once_also_after_a_reboot_and_an_update() {
    let sandbox = Sandbox::new();
    sandbox.compile("counter");
    let mut site = Site::boot(&sandbox, "a");
    let mut counters = Vec::new();
    for (guest, options) in
        [("one", ""), ("two", "--cpus 2 --hash sha512"), ("three", "--sve 256 --pmu")]
    {
        site.start(guest, &format!("--add counter {options}"));
        counters.push((guest, site.script(guest, "/counter").trim().parse::<u64>().unwrap()));
        site.redoubt(&format!("suspend {guest} {guest}")).success();
        sandbox.copy(&sandbox.path(guest), &format!("{guest}.copy"));
    }
    assert_eq!(site.tickets().len(), 3);
    let resume = |site: &Site, (guest, before): (&str, u64)| {
        site.redoubt(&format!("resume {guest}")).success();
        site.assert_runs(guest);
        assert!(site.script(guest, "/counter").trim().parse::<u64>().unwrap() > before);
    };
    let refuse = |site: &Site, guest: &str| {
        site.redoubt(&format!("resume {guest}.copy --name twin")).fails_naming(&["already been"]);
    };

    // Both get past the launcher's look at the ticket, so the monitor decides.
    let race = ["two", "two.copy"]
        .map(|file| sandbox.spawn(&site.line(&format!("resume {file} --name {file}")), &[]));
    let statuses = race.map(|running| running.finish().status.code());
    assert!([[Some(0), Some(125)], [Some(125), Some(0)]].contains(&statuses), "{statuses:?}");
    let [winner] = &site.guests()[..] else { panic!("{:?} run", site.guests()) };
    assert_eq!(site.script(winner, "nproc"), "2\n");

    site.kill();
    site.reboot();
    refuse(&site, "two");
    resume(&site, counters[2]);

    site.kill();
    let updated = sandbox.with_images(update::images());
    let site = Site::boot_from(&updated, "a", &Images::new(update::images()));
    refuse(&site, "two");
    refuse(&site, "three");
    resume(&site, counters[0]);
    refuse(&site, "one");

    // A spent file may be written over, and one whose ticket is given up is spent.
    site.redoubt("suspend one one").success();
    site.redoubt("tickets --cancel one").success();
    site.redoubt("resume one").fails_naming(&["cancelled"]);
    assert!(site.tickets().is_empty() && site.guests().is_empty());
}
