//! Each vector instruction in its AVX2 and its AVX-512 encoding. `INVALID` marks one that the emitter never asks for.

use iced_x86::Code::{self, *};

/// The VEX and the EVEX encoding.
#[derive(Clone, Copy, Debug)]
pub struct Row(Code, Code);

impl Row {
    pub fn code(self, avx512: bool) -> Code {
        if avx512 { self.1 } else { self.0 }
    }
}

/// For 32-bit lanes and for 64-bit lanes.
pub type ByLane = [Row; 2];

// Floats.
pub const FLOAT_ADD: ByLane = [
    Row(VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
    Row(VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub const FLOAT_SUBTRACT: ByLane = [
    Row(VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
    Row(VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub const FLOAT_MULTIPLY: ByLane = [
    Row(VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
    Row(VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub const FLOAT_DIVIDE: ByLane = [
    Row(VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
    Row(VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
];
pub const SCALE: ByLane =
    [Row(INVALID, EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er), Row(INVALID, EVEX_Vscalefpd_zmm_k1z_zmm_zmmm512b64_er)];
pub const LESSER: ByLane = [
    Row(VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
    Row(VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
];
pub const GREATER: ByLane = [
    Row(VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
    Row(VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
];
pub const SQUARE_ROOT: ByLane = [
    Row(VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er),
    Row(VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er),
];
pub const ROUND: ByLane = [
    Row(VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae),
    Row(VEX_Vroundpd_ymm_ymmm256_imm8, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae),
];
pub const FLOAT_COMPARE: ByLane = [
    Row(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae),
    Row(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae),
];
/// By whether the product is negated, whether the addend is, and the forms 132, 213 and 231.
pub const FMA: [[[ByLane; 3]; 2]; 2] = [
    [
        [
            [
                Row(VEX_Vfmadd132ps_ymm_ymm_ymmm256, EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfmadd132pd_ymm_ymm_ymmm256, EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfmadd231pd_ymm_ymm_ymmm256, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
        ],
        [
            [
                Row(VEX_Vfmsub132ps_ymm_ymm_ymmm256, EVEX_Vfmsub132ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfmsub132pd_ymm_ymm_ymmm256, EVEX_Vfmsub132pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfmsub213ps_ymm_ymm_ymmm256, EVEX_Vfmsub213ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfmsub213pd_ymm_ymm_ymmm256, EVEX_Vfmsub213pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfmsub231ps_ymm_ymm_ymmm256, EVEX_Vfmsub231ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfmsub231pd_ymm_ymm_ymmm256, EVEX_Vfmsub231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
        ],
    ],
    [
        [
            [
                Row(VEX_Vfnmadd132ps_ymm_ymm_ymmm256, EVEX_Vfnmadd132ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfnmadd132pd_ymm_ymm_ymmm256, EVEX_Vfnmadd132pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfnmadd213ps_ymm_ymm_ymmm256, EVEX_Vfnmadd213ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfnmadd213pd_ymm_ymm_ymmm256, EVEX_Vfnmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfnmadd231ps_ymm_ymm_ymmm256, EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfnmadd231pd_ymm_ymm_ymmm256, EVEX_Vfnmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
        ],
        [
            [
                Row(VEX_Vfnmsub132ps_ymm_ymm_ymmm256, EVEX_Vfnmsub132ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfnmsub132pd_ymm_ymm_ymmm256, EVEX_Vfnmsub132pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfnmsub213ps_ymm_ymm_ymmm256, EVEX_Vfnmsub213ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfnmsub213pd_ymm_ymm_ymmm256, EVEX_Vfnmsub213pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            [
                Row(VEX_Vfnmsub231ps_ymm_ymm_ymmm256, EVEX_Vfnmsub231ps_zmm_k1z_zmm_zmmm512b32_er),
                Row(VEX_Vfnmsub231pd_ymm_ymm_ymmm256, EVEX_Vfnmsub231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
        ],
    ],
];
pub const FLOAT_AND: ByLane = [
    Row(VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vandpd_ymm_ymm_ymmm256, EVEX_Vandpd_zmm_k1z_zmm_zmmm512b64),
];
pub const FLOAT_AND_NOT: ByLane = [
    Row(VEX_Vandnps_ymm_ymm_ymmm256, EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vandnpd_ymm_ymm_ymmm256, EVEX_Vandnpd_zmm_k1z_zmm_zmmm512b64),
];
pub const FLOAT_OR: ByLane = [
    Row(VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vorpd_ymm_ymm_ymmm256, EVEX_Vorpd_zmm_k1z_zmm_zmmm512b64),
];
pub const FLOAT_XOR: ByLane = [
    Row(VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vxorpd_ymm_ymm_ymmm256, EVEX_Vxorpd_zmm_k1z_zmm_zmmm512b64),
];

// Integers.
pub const AND: ByLane = [
    Row(VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandq_zmm_k1z_zmm_zmmm512b64),
];
pub const AND_NOT: ByLane = [
    Row(VEX_Vpandn_ymm_ymm_ymmm256, EVEX_Vpandnd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpandn_ymm_ymm_ymmm256, EVEX_Vpandnq_zmm_k1z_zmm_zmmm512b64),
];
pub const OR: ByLane = [
    Row(VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vporq_zmm_k1z_zmm_zmmm512b64),
];
pub const XOR: ByLane = [
    Row(VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxorq_zmm_k1z_zmm_zmmm512b64),
];
pub const ADD: ByLane = [
    Row(VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64),
];
pub const SUBTRACT: ByLane = [
    Row(VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpsubq_ymm_ymm_ymmm256, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64),
];
pub const MULTIPLY: ByLane = [
    Row(VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
    Row(INVALID, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64),
];
pub const ABS: ByLane =
    [Row(VEX_Vpabsd_ymm_ymmm256, EVEX_Vpabsd_zmm_k1z_zmmm512b32), Row(INVALID, EVEX_Vpabsq_zmm_k1z_zmmm512b64)];
pub const MULTIPLY_HALVES: Row = Row(VEX_Vpmuludq_ymm_ymm_ymmm256, EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64);
pub const MULTIPLY_PAIRS: Row = Row(VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512);
pub const MULTIPLY_BYTE_PAIRS: Row = Row(VEX_Vpmaddubsw_ymm_ymm_ymmm256, EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512);
pub const ADD_HALVES: Row = Row(VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512);
/// Without AVX-VNNI and with it.
pub const ADD_BYTE_PRODUCTS: [Row; 2] = [
    Row(EVEX_Vpdpbusd_ymm_k1z_ymm_ymmm256b32, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32),
];
pub const SIGNED_MIN: ByLane = [
    Row(VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
    Row(INVALID, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64),
];
pub const SIGNED_MAX: ByLane = [
    Row(VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
    Row(INVALID, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64),
];
pub const UNSIGNED_MIN: ByLane = [
    Row(VEX_Vpminud_ymm_ymm_ymmm256, EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32),
    Row(INVALID, EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64),
];
pub const UNSIGNED_MAX: ByLane = [
    Row(VEX_Vpmaxud_ymm_ymm_ymmm256, EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32),
    Row(INVALID, EVEX_Vpmaxuq_zmm_k1z_zmm_zmmm512b64),
];
pub const SHIFT_LEFT: ByLane = [
    Row(VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpsllvq_ymm_ymm_ymmm256, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64),
];
pub const SHIFT_LEFT_BY: ByLane = [
    Row(VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8),
    Row(VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8),
];
pub const SHIFT_RIGHT_LOGICAL: ByLane = [
    Row(VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vpsrlvq_ymm_ymm_ymmm256, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64),
];
pub const SHIFT_RIGHT_LOGICAL_BY: ByLane = [
    Row(VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8),
    Row(VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8),
];
pub const SHIFT_RIGHT_ARITHMETIC: ByLane = [
    Row(VEX_Vpsravd_ymm_ymm_ymmm256, EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32),
    Row(INVALID, EVEX_Vpsravq_zmm_k1z_zmm_zmmm512b64),
];
pub const SHIFT_RIGHT_ARITHMETIC_BY: ByLane = [
    Row(VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8),
    Row(INVALID, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8),
];
pub const ROTATE_LEFT_BY: ByLane =
    [Row(INVALID, EVEX_Vprold_zmm_k1z_zmmm512b32_imm8), Row(INVALID, EVEX_Vprolq_zmm_k1z_zmmm512b64_imm8)];
pub const EQUAL: ByLane = [Row(VEX_Vpcmpeqd_ymm_ymm_ymmm256, INVALID), Row(VEX_Vpcmpeqq_ymm_ymm_ymmm256, INVALID)];
pub const SIGNED_GREATER: ByLane =
    [Row(VEX_Vpcmpgtd_ymm_ymm_ymmm256, INVALID), Row(VEX_Vpcmpgtq_ymm_ymm_ymmm256, INVALID)];
pub const SIGNED_COMPARE: ByLane =
    [Row(INVALID, EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8), Row(INVALID, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8)];
pub const UNSIGNED_COMPARE: ByLane =
    [Row(INVALID, EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8), Row(INVALID, EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8)];

// Masks.
pub const BLEND: ByLane = [
    Row(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32),
    Row(VEX_Vblendvpd_ymm_ymm_ymmm256_ymm, EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64),
];
pub const MASK_TO_LANES: ByLane = [Row(INVALID, EVEX_Vpmovm2d_zmm_kr), Row(INVALID, EVEX_Vpmovm2q_zmm_kr)];
/// To a general register with AVX2, and to a mask register with AVX-512.
pub const SIGN_BITS: ByLane =
    [Row(VEX_Vmovmskps_r32_ymm, EVEX_Vpmovd2m_kr_zmm), Row(VEX_Vmovmskpd_r32_ymm, EVEX_Vpmovq2m_kr_zmm)];

// Conversions.
pub const FROM_SIGNED: ByLane = [
    Row(VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er),
    Row(INVALID, EVEX_Vcvtqq2pd_zmm_k1z_zmmm512b64_er),
];
pub const FROM_UNSIGNED: ByLane =
    [Row(INVALID, EVEX_Vcvtudq2ps_zmm_k1z_zmmm512b32_er), Row(INVALID, EVEX_Vcvtuqq2pd_zmm_k1z_zmmm512b64_er)];
pub const TRUNCATE_TO_INTEGER: Row = Row(VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae);
pub const PROMOTE: Row = Row(VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae);
pub const DEMOTE: Row = Row(VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er);
pub const PROMOTE_INTEGERS: Row = Row(VEX_Vcvtdq2pd_ymm_xmmm128, EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er);
pub const DEMOTE_TO_INTEGERS: Row = Row(VEX_Vcvttpd2dq_xmm_ymmm256, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae);
pub const FROM_HALF: Row = Row(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae);
pub const TO_HALF: Row = Row(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
/// From 8, 16 and 32 bits.
pub const ZERO_EXTEND: [Row; 3] = [
    Row(VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
    Row(VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
    Row(VEX_Vpmovzxdq_ymm_xmmm128, EVEX_Vpmovzxdq_zmm_k1z_ymmm256),
];
/// From 8, 16 and 32 bits.
pub const SIGN_EXTEND: [Row; 3] = [
    Row(VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
    Row(VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
    Row(VEX_Vpmovsxdq_ymm_xmmm128, EVEX_Vpmovsxdq_zmm_k1z_ymmm256),
];
/// To 16 bits, with zeros and with the sign.
pub const EXTEND_BYTES: [Row; 2] = [
    Row(VEX_Vpmovzxbw_ymm_xmmm128, EVEX_Vpmovzxbw_zmm_k1z_ymmm256),
    Row(VEX_Vpmovsxbw_ymm_xmmm128, EVEX_Vpmovsxbw_zmm_k1z_ymmm256),
];

// Moves.
pub const LOAD: ByLane = [
    Row(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
    Row(VEX_Vmovupd_ymm_ymmm256, EVEX_Vmovupd_zmm_k1z_zmmm512),
];
pub const STORE: Row = Row(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm);
pub const STREAM: Row = Row(VEX_Vmovntps_m256_ymm, EVEX_Vmovntps_m512_zmm);
pub const COPY: Row = Row(VEX_Vmovaps_ymm_ymmm256, EVEX_Vmovaps_zmm_k1z_zmmm512);
pub const ZERO: Row = Row(VEX_Vxorps_xmm_xmm_xmmm128, EVEX_Vxorps_xmm_k1z_xmm_xmmm128b32);
pub const BROADCAST: ByLane = [
    Row(VEX_Vbroadcastss_ymm_xmm, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
    Row(VEX_Vbroadcastsd_ymm_xmm, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
];
pub const LOAD_SPLAT: ByLane = [
    Row(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
    Row(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
];
pub const FROM_GENERAL: ByLane =
    [Row(VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32), Row(VEX_Vmovq_xmm_rm64, EVEX_Vmovq_xmm_rm64)];
pub const TO_GENERAL: ByLane =
    [Row(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm), Row(VEX_Vmovq_rm64_xmm, EVEX_Vmovq_rm64_xmm)];
pub const GATHER: ByLane = [
    Row(VEX_Vgatherdps_ymm_vm32y_ymm, EVEX_Vgatherdps_zmm_k1_vm32z),
    Row(VEX_Vgatherqpd_ymm_vm64y_ymm, EVEX_Vgatherqpd_zmm_k1_vm64z),
];
/// 1, 2, 4, 8, 16 and 32 bytes.
pub const LOAD_LOW: [Row; 6] = [
    Row(VEX_Vpbroadcastb_xmm_xmmm8, EVEX_Vpbroadcastb_xmm_k1z_xmmm8),
    Row(VEX_Vpbroadcastw_xmm_xmmm16, EVEX_Vpbroadcastw_xmm_k1z_xmmm16),
    Row(VEX_Vmovd_xmm_rm32, EVEX_Vmovd_xmm_rm32),
    Row(VEX_Vmovq_xmm_xmmm64, EVEX_Vmovq_xmm_xmmm64),
    Row(VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128),
    Row(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_ymm_k1z_ymmm256),
];
/// 1, 2, 4, 8, 16 and 32 bytes.
pub const STORE_LOW: [Row; 6] = [
    Row(VEX_Vpextrb_r32m8_xmm_imm8, EVEX_Vpextrb_r32m8_xmm_imm8),
    Row(VEX_Vpextrw_r32m16_xmm_imm8, EVEX_Vpextrw_r32m16_xmm_imm8),
    Row(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm),
    Row(VEX_Vmovq_xmmm64_xmm, EVEX_Vmovq_xmmm64_xmm),
    Row(VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm),
    Row(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_ymmm256_k1z_ymm),
];

// Shuffles.
pub const UPPER_HALF: Row = Row(VEX_Vextractf128_xmmm128_ymm_imm8, EVEX_Vextractf32x8_ymmm256_k1z_zmm_imm8);
pub const JOIN_LOWER_HALVES: Row =
    Row(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, EVEX_Vinsertf32x8_zmm_k1z_zmm_ymmm256_imm8);
pub const SHUFFLE_IN_BLOCKS: Row = Row(VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8);
pub const INTERLEAVE_LOW: Row = Row(VEX_Vunpcklps_ymm_ymm_ymmm256, EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32);
pub const INTERLEAVE_HIGH: Row = Row(VEX_Vunpckhps_ymm_ymm_ymmm256, EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32);
pub const SHUFFLE_BLOCKS: Row = Row(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8);
pub const PERMUTE: Row = Row(VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32);
