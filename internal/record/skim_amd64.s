//go:build !purego

// This uses only SSE2, which every amd64 has, and reads nothing outside b. A processor without TZCNT
// runs it as the slower BSF, which gives the same for anything but zero.

#include "go_asm.h"
#include "textflag.h"

// Sixteen each of: a quote, a backslash, a space, the digit 0, and the value 9.
DATA bytes<>+0(SB)/8, $0x2222222222222222
DATA bytes<>+8(SB)/8, $0x2222222222222222
DATA bytes<>+16(SB)/8, $0x5c5c5c5c5c5c5c5c
DATA bytes<>+24(SB)/8, $0x5c5c5c5c5c5c5c5c
DATA bytes<>+32(SB)/8, $0x2020202020202020
DATA bytes<>+40(SB)/8, $0x2020202020202020
DATA bytes<>+48(SB)/8, $0x3030303030303030
DATA bytes<>+56(SB)/8, $0x3030303030303030
DATA bytes<>+64(SB)/8, $0x0909090909090909
DATA bytes<>+72(SB)/8, $0x0909090909090909
GLOBL bytes<>(SB), RODATA|NOPTR, $80

#define DOC    SI
#define SIZE   DX
// The last offset at which there are sixteen bytes:
#define LAST   R12
// Where the member starts, and its value:
#define FROM   BX
#define START  R13
#define AT     DI
#define GUESS  R8
#define MEMBER R10

// WINDOW loads X0 with the bytes from AT on, which is within b. Near the end it loads the last sixteen,
// and CX says how many of those come before AT.
#define WINDOW \
	MOVQ    AT, AX    \
	MOVQ    AT, CX    \
	CMPQ    AX, LAST  \
	CMOVQGT LAST, AX  \
	SUBQ    AX, CX    \
	MOVOU   (DOC)(AX*1), X0

// DIGITS moves AT past one to sixteen digits and leaves their number in AX, or gives up.
#define DIGITS \
	CMPQ     AT, SIZE \
	JGE      done     \
	WINDOW            \
	PSUBB    X6, X0   \
	MOVO     X0, X1   \
	PMINUB   X7, X1   \
	PCMPEQB  X1, X0   \
	PMOVMSKB X0, AX   \
	SHRL     CX, AX   \
	NOTL     AX       \
	TZCNTL   AX, AX   \
	TESTL    AX, AX   \
	JZ       done     \
	ADDQ     AX, AT

// PEEK loads AX with the byte at AT, or gives up at the end.
#define PEEK \
	CMPQ    AT, SIZE \
	JGE     done     \
	MOVBLZX (DOC)(AT*1), AX

// func skim(b []byte, i int, guesses []guess, member int, pass uint64) (left, from int)
TEXT ·skim(SB), NOSPLIT, $0-88
	MOVQ   b_base+0(FP), DOC
	MOVQ   b_len+8(FP), SIZE
	LEAQ   -16(SIZE), LAST
	MOVQ   i+24(FP), FROM
	MOVQ   member+56(FP), MEMBER
	IMUL3Q $guess__size, MEMBER, GUESS
	ADDQ   guesses_base+32(FP), GUESS
	MOVQ   guesses_len+40(FP), R9
	MOVQ   pass+64(FP), R11
	MOVOU  bytes<>+0(SB), X3
	MOVOU  bytes<>+16(SB), X4
	MOVOU  bytes<>+32(SB), X5
	MOVOU  bytes<>+48(SB), X6
	MOVOU  bytes<>+64(SB), X7

name: // as guess.fits
	CMPQ     MEMBER, R9
	JCC      done
	CMPQ     FROM, LAST
	JGT      done
	MOVOU    (DOC)(FROM*1), X0
	MOVOU    guess_masks(GUESS), X1
	MOVOU    guess_words(GUESS), X2
	PAND     X1, X0
	PCMPEQB  X2, X0
	PMOVMSKB X0, AX
	CMPL     AX, $0xffff
	JNE      done
	MOVQ     guess_size(GUESS), AT
	TESTQ    AT, AT
	JZ       done
	ADDQ     FROM, AT
	PEEK
	CMPL     AX, $0x20 // ' '
	JNE      value
	INCQ     AT
	PEEK

value:
	MOVQ AT, START
	CMPL AX, $0x22 // '"'
	JNE  number
	SUBQ $15, AT

string:
	ADDQ     $16, AT
	CMPQ     AT, SIZE
	JGE      done
	WINDOW
	MOVO     X0, X1
	MOVO     X5, X2
	PCMPGTB  X0, X2 // signed, so both control bytes and those beyond ASCII
	PCMPEQB  X3, X0
	PCMPEQB  X4, X1
	POR      X1, X0
	POR      X2, X0
	PMOVMSKB X0, AX
	SHRL     CX, AX
	TESTL    AX, AX
	JZ       string
	TZCNTL   AX, AX
	ADDQ     AX, AT
	CMPB     (DOC)(AT*1), $0x22
	JNE      done
	INCQ     AT
	PEEK

follower:
	CMPL AX, $0x2c // ','
	JEQ  take
	CMPL AX, $0x7d // '}'
	JNE  done

take:
	MOVQ  guess_child(GUESS), CX
	TESTQ CX, CX
	JZ    next
	CMPQ  node_pass(CX), R11
	JEQ   done               // a repeated name
	MOVQ  R11, node_pass(CX)
	MOVQ  START, node_start(CX)
	MOVQ  AT, node_end(CX)

next:
	LEAQ 1(AT), FROM
	INCQ MEMBER
	ADDQ $guess__size, GUESS
	CMPL AX, $0x2c
	JEQ  name
	MOVQ $const_skimmedAll, MEMBER

done:
	MOVQ MEMBER, left+72(FP)
	MOVQ FROM, from+80(FP)
	RET

number:
	CMPL AX, $0x2d // '-'
	JNE  whole
	INCQ AT

whole:
	DIGITS
	CMPL AX, $1
	JEQ  point
	NEGQ AX
	ADDQ AT, AX
	CMPB (DOC)(AX*1), $0x30 // a leading zero
	JEQ  done

point:
	PEEK
	CMPL AX, $0x2e // '.'
	JNE  follower
	INCQ AT
	DIGITS
	PEEK
	JMP  follower
