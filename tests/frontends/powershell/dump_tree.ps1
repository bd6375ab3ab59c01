# Prints the tree that PowerShell's own parser makes of each spelling, in the terms of ours. It runs none of them.
using namespace System.Management.Automation.Language
param($Path)

function Node($kind, $value, $children) { @{ kind = $kind; value = $value; children = @(foreach ($c in $children) { if ($null -ne $c) { $c } }) } }
function Each($items) { foreach ($item in $items) { Tree $item } }
function Block($item) { if ($null -eq $item) { Node statements $null @() } else { Tree $item } }
function Body($block, $parameters) {
    if ($block.ParamBlock) { $parameters = $block.ParamBlock.Parameters }
    Node body $null @((Node parameters $null (Each $parameters)), (Tree ($block.ProcessBlock ?? $block.EndBlock)))
}

function Tree($a) {
    if ($null -eq $a) { return }
    switch ($a.GetType().Name -replace 'Ast$') {
        ScriptBlock { Body $a @() }
        { $_ -in 'NamedBlock', 'StatementBlock' } { Node statements $null (Each $a.Statements) }
        FunctionDefinition { Node function $a.Name (Body $a.Body $a.Parameters) }
        Parameter {
            $default = if ($a.DefaultValue) { Node default $null (Tree $a.DefaultValue) }
            Node parameter $a.Name.VariablePath.UserPath (@(Each $a.Attributes) + $default)
        }
        { $_ -in 'TypeConstraint', 'TypeExpression' } { Node type $a.TypeName.FullName.ToLower() @() }
        Attribute { Node attribute $a.TypeName.FullName.ToLower() (@(Each $a.PositionalArguments) + @(Each $a.NamedArguments)) }
        NamedAttributeArgument { Node entry $a.ArgumentName ($a.ExpressionOmitted ? (Node variable 'true' @()) : (Tree $a.Argument)) }
        Pipeline { if ($a.PipelineElements.Count -eq 1) { Tree $a.PipelineElements[0] } else { Node pipeline $null (Each $a.PipelineElements) } }
        CommandExpression { Tree $a.Expression }
        Command { Node command $a.GetCommandName() (Each ($a.CommandElements | Select-Object -Skip 1)) }
        CommandParameter { Node flag $a.ParameterName (Tree $a.Argument) }
        AssignmentStatement { Node assign "$($a.Operator)" @((Tree $a.Left), (Tree $a.Right)) }
        VariableExpression {
            $variable = Node variable $a.VariablePath.UserPath @()
            if ($a.Splatted) { Node splat $null $variable } else { $variable }
        }
        ConstantExpression { Node constant $a.Value @() }
        StringConstantExpression { Node ($a.StringConstantType -eq 'BareWord' ? 'word' : 'constant') $a.Value @() }
        ExpandableStringExpression { Node word $a.Extent.Text @() }
        BinaryExpression { Node binary "$($a.Operator)" @((Tree $a.Left), (Tree $a.Right)) }
        UnaryExpression { Node ("$($a.TokenKind)" -match 'PlusPlus|MinusMinus' ? 'step' : 'unary') "$($a.TokenKind)" (Tree $a.Child) }
        ConvertExpression { Node cast $a.Type.TypeName.FullName.ToLower() (Tree $a.Child) }
        ParenExpression { Node group $null (Tree $a.Pipeline) }
        ArrayLiteral { Node list $null (Each $a.Elements) }
        ArrayExpression { Node array $null (Tree $a.SubExpression) }
        SubExpression { Node block $null (Tree $a.SubExpression) }
        Hashtable { Node table $null @(foreach ($pair in $a.KeyValuePairs) { Node entry $pair.Item1.Value (Tree $pair.Item2) }) }
        IndexExpression { Node index $null @((Tree $a.Target), (Tree $a.Index)) }
        MemberExpression { Node member $a.Member.Value (Tree $a.Expression) }
        InvokeMemberExpression { Node method $a.Member.Value (@(Tree $a.Expression) + @(Each $a.Arguments)) }
        IfStatement { Node if $null (@(foreach ($clause in $a.Clauses) { Tree $clause.Item1; Tree $clause.Item2 }) + (Tree $a.ElseClause)) }
        ForEachStatement { Node foreach $null (Each @($a.Variable, $a.Condition, $a.Body)) }
        ForStatement { Node for $null @((Block $a.Initializer), (Block $a.Condition), (Block $a.Iterator), (Tree $a.Body)) }
        ReturnStatement { Node return $null (Tree $a.Pipeline) }
        BreakStatement { Node break $null @() }
        ContinueStatement { Node continue $null @() }
        default { Node $_ $null @() }
    }
}

$trees = foreach ($text in (Get-Content -Raw -Encoding utf8 $Path | ConvertFrom-Json)) {
    $errors = $null
    $ast = [Parser]::ParseInput($text, [ref]$null, [ref]$errors)
    if ($errors) { Node error $errors[0].Message @() } else { Tree $ast }
}
ConvertTo-Json -InputObject @($trees) -Depth 100 -Compress -EscapeHandling EscapeNonAscii
