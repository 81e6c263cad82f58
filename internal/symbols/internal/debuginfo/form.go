package debuginfo

// A form says how a value is stored.
type form uint16

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)

// A value is an attribute as stored. Forms that differ only in width are reduced to one; form 0 is no value.
type value struct {
	form   form
	number uint64 // of formString and of a block, the offset at which it starts
}

// encoding holds the sizes that a unit's or a line table's header sets.
type encoding struct {
	version                 uint16
	addressSize, offsetSize uint8
}

func (e encoding) read(c *cursor, f form) value {
	if f == formIndirect {
		f = form(c.unsigned())
	}
	switch f {
	case formAddr:
		return value{f, c.fixed(e.addressSize)}
	case formData1, formFlag:
		return value{formUdata, c.fixed(1)}
	case formData2:
		return value{formUdata, c.fixed(2)}
	case formData4:
		return value{formUdata, c.fixed(4)}
	case formData8, formRefSig8:
		return value{formUdata, c.fixed(8)}
	case formSdata:
		return value{formUdata, uint64(c.signed())}
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUStrIndex:
		return value{f, c.unsigned()}
	case formGNUAddrIndex:
		return value{formAddrx, c.unsigned()}
	case formRef1, formRef2, formRef4, formRef8:
		return value{formRefUdata, c.fixed(1 << (f - formRef1))}
	case formStrx1, formStrx2, formStrx3, formStrx4:
		return value{formStrx, c.fixed(uint8(1 + f - formStrx1))}
	case formAddrx1, formAddrx2, formAddrx3, formAddrx4:
		return value{formAddrx, c.fixed(uint8(1 + f - formAddrx1))}
	case formRefAddr:
		if e.version == 2 {
			return value{f, c.fixed(e.addressSize)}
		}
		return value{f, c.fixed(e.offsetSize)}
	case formStrp, formLineStrp, formSecOffset, formGNURefAlt:
		return value{f, c.fixed(e.offsetSize)}
	case formStrpSup, formGNUStrpAlt:
		return value{formStrpSup, c.fixed(e.offsetSize)}
	case formRefSup4:
		return value{formGNURefAlt, c.fixed(4)}
	case formRefSup8:
		return value{formGNURefAlt, c.fixed(8)}
	case formString:
		start := c.offset()
		c.skipString()
		return value{f, start}
	case formBlock1, formBlock2, formBlock4, formBlock, formExprloc:
		start := c.offset()
		c.skip(blockLength(c, f))
		return value{f, start}
	case formData16:
		c.skip(16)
	case formFlagPresent:
		return value{formUdata, 1}
	default:
		c.failed = true
	}
	return value{}
}

func blockLength(c *cursor, f form) uint64 {
	switch f {
	case formBlock1:
		return c.fixed(1)
	case formBlock2:
		return c.fixed(2)
	case formBlock4:
		return c.fixed(4)
	default:
		return c.unsigned()
	}
}

// text resolves a string that was read from the section home.
func (u *unit) text(v value, home *section) string {
	d := u.data
	switch v.form {
	case formString:
		return home.stringAt(v.number)
	case formStrp:
		return d.str.stringAt(v.number)
	case formLineStrp:
		return d.lineStr.stringAt(v.number)
	case formStrx:
		return d.str.stringAt(d.strOffsets.element(u.root.fields[strOffsetsBase].number, v.number, u.offsetSize))
	case formStrpSup:
		if other := d.supplement(); other != nil {
			return other.str.stringAt(v.number)
		}
	}
	return ""
}

func (u *unit) address(v value) uint64 {
	if v.form == formAddrx {
		return u.data.addr.element(u.root.fields[addrBase].number, v.number, u.addressSize)
	}
	return v.number
}

// target resolves a reference to an entry. The unit is nil if it cannot.
func (u *unit) target(v value) (*unit, uint64) {
	switch v.form {
	case formRefUdata:
		return u, u.offset + v.number
	case formRefAddr:
		return u.data.unitHolding(v.number), v.number
	case formGNURefAlt:
		if other := u.data.supplement(); other != nil {
			return other.unitHolding(v.number), v.number
		}
	}
	return nil, 0
}
