package spirv

// Numbers from the SPIR-V specification.
const (
	opSource                  = 3
	opName                    = 5
	opMemoryModel             = 14
	opEntryPoint              = 15
	opExecutionMode           = 16
	opCapability              = 17
	opTypeVoid                = 19
	opTypeBool                = 20
	opTypeInt                 = 21
	opTypeFloat               = 22
	opTypeVector              = 23
	opTypeMatrix              = 24
	opTypeImage               = 25
	opTypeSampler             = 26
	opTypeSampledImage        = 27
	opTypeArray               = 28
	opTypeRuntimeArray        = 29
	opTypeStruct              = 30
	opTypePointer             = 32
	opTypeFunction            = 33
	opConstantTrue            = 41
	opConstantFalse           = 42
	opConstant                = 43
	opConstantComposite       = 44
	opConstantNull            = 46
	opSpecConstantTrue        = 48
	opSpecConstantFalse       = 49
	opSpecConstant            = 50
	opSpecConstantComposite   = 51
	opSpecConstantOp          = 52
	opFunction                = 54
	opFunctionEnd             = 56
	opVariable                = 59
	opArrayLength             = 68
	opDecorate                = 71
	opMemberDecorate          = 72
	opLabel                   = 248
	opBranch                  = 249
	opUnreachable             = 255
	opExecutionModeID         = 331
	opTerminateInvocation     = 4416
	opTypeCooperativeMatrix   = 4456
	opCooperativeMatrixMulAdd = 4459

	languageUnknown = 0
	modelCompute    = 5

	modeLocalSize            = 17
	modeLocalSizeID          = 38
	modeMaximallyReconverges = 6023

	decorationSpecID        = 1
	decorationBufferBlock   = 3
	decorationRowMajor      = 4
	decorationArrayStride   = 6
	decorationMatrixStride  = 7
	decorationBuiltIn       = 11
	decorationNonWritable   = 24
	decorationNonReadable   = 25
	decorationBinding       = 33
	decorationDescriptorSet = 34
	decorationOffset        = 35

	builtInWorkgroupSize = 25

	dim2D       = 1
	imageStored = 2 // in place of sampled

	encodingBFloat16 = 0
	encodingE4M3     = 4214
	encodingE5M2     = 4215

	classUniformConstant = 0
	classUniform         = 2
	classWorkgroup       = 4
	classPushConstant    = 9
	classStorageBuffer   = 12
)

// shapes gives the leading operands of the instructions that compute shaders
// commonly hold: t a type, r the result, i any id, l a literal. A final *
// says that all further operands are ids.
var shapes = map[uint16]string{
	1:  "tr",    // OpUndef
	6:  "ill",   // OpMemberName
	8:  "ill",   // OpLine
	11: "rl",    // OpExtInstImport
	12: "tril*", // OpExtInst

	opMemoryModel: "ll", opEntryPoint: "lil", opExecutionMode: "il", opExecutionModeID: "il*", opCapability: "l",
	opName: "il", opDecorate: "il", opMemberDecorate: "ill",

	opTypeVoid: "r", opTypeBool: "r", opTypeInt: "rll", opTypeFloat: "rl", opTypeVector: "rtl", opTypeMatrix: "rtl",
	opTypeArray: "rti", opTypeRuntimeArray: "rt", opTypeStruct: "r*", opTypePointer: "rlt", opTypeFunction: "rt*",
	opTypeImage: "rtllllll", opTypeSampler: "r", opTypeSampledImage: "rt",
	opTypeCooperativeMatrix: "rtiiii", opCooperativeMatrixMulAdd: "triii",

	opConstantTrue: "tr", opConstantFalse: "tr", opConstantNull: "tr", opSpecConstantTrue: "tr", opSpecConstantFalse: "tr",
	opConstant: "trl", opConstantComposite: "tr*", opSpecConstant: "trl", opSpecConstantComposite: "tr*",
	opSpecConstantOp: "trli",

	opFunction: "trlt", opFunctionEnd: "", opVariable: "trl*", opLabel: "r", opBranch: "i", opUnreachable: "",
	opTerminateInvocation: "", opArrayLength: "tril",

	55:  "tr",    // OpFunctionParameter
	57:  "tri*",  // OpFunctionCall
	61:  "tri",   // OpLoad
	62:  "ii",    // OpStore
	65:  "tri*",  // OpAccessChain
	66:  "tri*",  // OpInBoundsAccessChain
	79:  "trii",  // OpVectorShuffle
	80:  "tr*",   // OpCompositeConstruct
	81:  "tri",   // OpCompositeExtract
	82:  "trii",  // OpCompositeInsert
	124: "tri",   // OpBitcast
	224: "iii",   // OpControlBarrier
	225: "ii",    // OpMemoryBarrier
	227: "triii", // OpAtomicLoad
	228: "iiii",  // OpAtomicStore
	245: "tr*",   // OpPhi
	246: "iil",   // OpLoopMerge
	247: "il",    // OpSelectionMerge
	250: "iii",   // OpBranchConditional
	251: "ii",    // OpSwitch
	252: "",      // OpKill
	253: "",      // OpReturn
	254: "i",     // OpReturnValue
}

func shapeOf(op uint16) (shape string, known bool) {
	// Conversions, arithmetic, comparisons, bit operations and atomic updates.
	for _, span := range [][2]uint16{{109, 122}, {126, 152}, {154, 191}, {194, 205}, {229, 242}} {
		if span[0] <= op && op <= span[1] {
			return "tri*", true
		}
	}
	shape, known = shapes[op]
	return shape, known
}

func isType(op uint16) bool {
	return opTypeVoid <= op && op <= opTypeFunction || op == opTypeCooperativeMatrix
}

func isConstant(op uint16) bool { return opConstantTrue <= op && op <= opSpecConstantOp }

func endsBlock(op uint16) bool {
	return opBranch <= op && op <= opUnreachable || op == opTerminateInvocation
}
