/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* clang-format off */
/* Redoubt's ultracalls. `cargo xtask build reference` writes this from abi/src/ultra.rs. */

#ifndef _LINUX_REDOUBT_ULTRACALLS_H
#define _LINUX_REDOUBT_ULTRACALLS_H

#define ULTRA_SIGNATURE                    0x7462756f646552ULL
#define ULTRA_REVISION                     0x10000

/* What a realm's calls return. The host's return what RMI does. */
#define ULTRA_ERROR_INPUT                  0x1
#define ULTRA_INCOMPLETE                   0x3
#define ULTRA_ERROR_NOT_APPROVED           0x10
#define ULTRA_ERROR_NO_ROOT_OF_TRUST       0x11
#define ULTRA_ASK_TPM                      0x12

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

/* Realm: (X1 flags, X2 approval, X3-X6 label) -> (X1-X4 key (secret)) */
#define ULTRA_SEALING_KEY                  0xc7000201

/* Realm: (X1 operand, X2 message, X3 response_size) -> (X1 command_size) */
#define ULTRA_ESM                          0xc7000202

#endif
