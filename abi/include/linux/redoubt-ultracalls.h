/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* clang-format off */
/* Redoubt's ultracalls. `cargo xtask build reference` writes this from abi/src/ultra.rs. */

#ifndef _LINUX_REDOUBT_ULTRACALLS_H
#define _LINUX_REDOUBT_ULTRACALLS_H

#define ULTRA_SIGNATURE                    0x7462756f646552ULL
#define ULTRA_REVISION                     0x10000

/* What a realm's calls return. The host's return what RMI does. */
#define ULTRA_ERROR_INPUT                  0x1
#define ULTRA_ERROR_STATE                  0x2
#define ULTRA_INCOMPLETE                   0x3
#define ULTRA_ERROR_NOT_APPROVED           0x10
#define ULTRA_ERROR_NO_ROOT_OF_TRUST       0x11
#define ULTRA_ASK_TPM                      0x12
#define ULTRA_ERROR_NO_CONSENT             0x40
#define ULTRA_ERROR_NOT_AUTHENTIC          0x41
#define ULTRA_ERROR_TICKET_SPENT           0x44
#define ULTRA_ERROR_NOT_STORED             0x46
#define ULTRA_AGAIN                        0x47

/* What only the host's calls for movable realms return. */
#define ULTRA_ERROR_OTHER_MACHINE          0x42
#define ULTRA_ERROR_OTHER_VENDOR           0x43
#define ULTRA_ERROR_NO_TICKET              0x45

/* What the host's calls for PALs can return too. */
#define ULTRA_ERROR_CONTROL_BLOCK          0x60
#define ULTRA_ERROR_PAL_FILE               0x61
#define ULTRA_ERROR_NO_SEPCR               0x62
#define ULTRA_ERROR_RUNNING                0x63
#define ULTRA_ERROR_SEPCR_STATE            0x64
#define ULTRA_ERROR_VMID_TAKEN             0x65

/* Host or realm: (X1 function) -> (X1 signature, X2 revision, X3 present) */
#define ULTRA_DISCOVER                     0xc7000200

/* Host: (X1 addr, X2 count) -> (X1 done) */
#define ULTRA_GRANULE_DELEGATE_RANGE       0xc7000210

/* Host: (X1 addr, X2 count) -> (X1 done) */
#define ULTRA_GRANULE_UNDELEGATE_RANGE     0xc7000211

/* Host: (X1 rd, X2 data, X3 ipa, X4 src, X5 flags, X6 count) -> (X1 done) */
#define ULTRA_DATA_CREATE_RANGE            0xc7000212

/* Host: (X1 rd, X2 data, X3 ipa, X4 count) -> (X1 done) */
#define ULTRA_DATA_CREATE_UNKNOWN_RANGE    0xc7000213

/* Host: (X1 rd, X2 ipa, X3 count) -> (X1 data, X2 top, X3 done) */
#define ULTRA_DATA_DESTROY_RANGE           0xc7000214

/* Host: (X1 rd, X2 ipa, X3 dst) -> (X1 data, X2-X3 tag) */
#define ULTRA_PAGE_OUT                     0xc7000220

/* Host: (X1 rd, X2 data, X3 ipa, X4 src, X5-X6 tag) -> () */
#define ULTRA_PAGE_IN                      0xc7000221

/* Host: () -> (X1 ticket) */
#define ULTRA_TICKET_ISSUE                 0xc7000222

/* Host: (X1 slot) -> (X1 ticket) */
#define ULTRA_TICKET_READ                  0xc7000223

/* Host: (X1 ticket) -> () */
#define ULTRA_TICKET_CANCEL                0xc7000224

/* Host: (X1 rd) -> (X1 given) */
#define ULTRA_CONSENT_READ                 0xc7000225

/* Host: (X1 rd, X2 params, X3 dst) -> () */
#define ULTRA_EXPORT_BEGIN                 0xc7000230

/* Host: (X1 rd, X2 ipa) -> (X1 next, X2 found) */
#define ULTRA_EXPORT_FIND                  0xc7000231

/* Host: (X1 rd, X2 ipa, X3 dst) -> (X1-X2 tag) */
#define ULTRA_EXPORT_PAGE                  0xc7000232

/* Host: (X1 rd, X2 rec, X3 dst) -> (X1-X2 tag) */
#define ULTRA_EXPORT_REC                   0xc7000233

/* Host: (X1 rd, X2 dst) -> (X1-X2 tag, X3 level, X4 top) */
#define ULTRA_EXPORT_MAP                   0xc7000234

/* Host: (X1 rd, X2 dst) -> (X1-X2 tag) */
#define ULTRA_EXPORT_FINISH                0xc7000235

/* Host: (X1 rd) -> () */
#define ULTRA_EXPORT_ABORT                 0xc7000236

/* Host: (X1 rd, X2 params) -> () */
#define ULTRA_IMPORT_BEGIN                 0xc7000238

/* Host: (X1 rd, X2 data, X3 ipa, X4 src, X5-X6 tag) -> () */
#define ULTRA_IMPORT_PAGE                  0xc7000239

/* Host: (X1 rd, X2 rec, X3 src, X4-X5 tag) -> () */
#define ULTRA_IMPORT_REC                   0xc700023a

/* Host: (X1 rd, X2 src, X3-X4 tag) -> (X1 ipa) */
#define ULTRA_IMPORT_MAP                   0xc700023b

/* Host: (X1 rd, X2 src, X3-X4 tag) -> () */
#define ULTRA_IMPORT_COMMIT                0xc700023c

/* Host: (X1 rd, X2 offer, X3 borrower, X4 acceptance) -> () */
#define ULTRA_GRANT_CONNECT                0xc7000240

/* Host: (X1 rd, X2 slot) -> () */
#define ULTRA_GRANT_BREAK                  0xc7000241

/* Host: (X1 rd, X2 dst, X3-X6 challenge) -> () */
#define ULTRA_AUDIT_READ                   0xc7000248

/* Host: (X1 block) -> (X1 event, X2 code, X3 sepcr) */
#define ULTRA_SLAUNCH                      0xc7000250

/* Host: (X1 block) -> () */
#define ULTRA_SKILL                        0xc7000251

/* Host: (X1 sepcr, X2 dst, X3-X6 nonce) -> () */
#define ULTRA_SEPCR_QUOTE                  0xc7000252

/* Host: (X1 sepcr) -> () */
#define ULTRA_SEPCR_FREE                   0xc7000253

/* Host: (X1 slot) -> (X1-X4 identity) */
#define ULTRA_PAL_STATE_OWNER              0xc7000254

/* Host: (X1-X4 identity) -> () */
#define ULTRA_PAL_STATE_FORGET             0xc7000255

/* Realm: (X1 flags, X2 approval, X3-X6 label) -> (X1-X4 key (secret)) */
#define ULTRA_SEALING_KEY                  0xc7000201

/* Realm: (X1 operand, X2 message, X3 response_size) -> (X1 command_size) */
#define ULTRA_ESM                          0xc7000202

/* Realm: () -> () */
#define ULTRA_CONSENT                      0xc7000203

/* Realm: (X1 slot, X2 base, X3 count, X4 flags, X5 label, X6-X9 peer) -> () */
#define ULTRA_GRANT_OFFER                  0xc7000204

/* Realm: (X1 slot, X2 base, X3 count, X4 flags, X5 label, X6-X9 peer) -> () */
#define ULTRA_GRANT_ACCEPT                 0xc7000205

/* Realm: (X1 slot) -> (X1 state) */
#define ULTRA_GRANT_STATE                  0xc7000206

/* Realm: (X1 slot) -> () */
#define ULTRA_GRANT_END                    0xc7000207

/* Realm: (X1 key) -> () */
#define ULTRA_DISK_KEY_CREATE              0xc7000208

/* Realm: (X1 key, X2 flags, X3 approval, X4-X7 label) -> () */
#define ULTRA_DISK_KEY_STORE               0xc7000209

/* Realm: (X1 key, X2 flags, X3 approval, X4-X7 label) -> () */
#define ULTRA_DISK_KEY_LOAD                0xc700020a

/* Realm: (X1 key, X2 batch, X3 sector, X4 count) -> (X1 done) */
#define ULTRA_DISK_ENCRYPT                 0xc700020b

/* Realm: (X1 key, X2 batch, X3 sector, X4 count) -> (X1 done) */
#define ULTRA_DISK_DECRYPT                 0xc700020c

/* Realm: (X1-X6 peer) -> (X1-X4 key (secret)) */
#define ULTRA_SESSION_KEY                  0xc700020d

#endif
